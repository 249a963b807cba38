"""What differs between the versions of the tokenizers library."""


def is_version_1(tokenizer: object) -> bool:
    """Tells whether a `tokenizers.Tokenizer` is from 1.0 on, where it is compiled before use."""
    return hasattr(tokenizer, "compile")
