"""`python -m estcli`."""

from estcli.cli import main

if __name__ == "__main__":
    main()
