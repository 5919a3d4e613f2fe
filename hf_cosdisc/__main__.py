"""`python -m hf_cosdisc`, which is how launchers start the command."""

from hf_cosdisc.cli.main import main

if __name__ == "__main__":
    main()
