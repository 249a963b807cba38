"""Drop-ins for other libraries' tokenizers, one at a time or for the whole process."""
