"""`python -m polyurn` is the `polyurn` command."""

from polyurn.cli import main

if __name__ == "__main__":
    main()
