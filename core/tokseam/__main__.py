"""`python -m tokseam`."""

from tokseam._cli import main

if __name__ == "__main__":
    main()
