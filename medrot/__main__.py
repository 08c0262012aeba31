"""``python -m medrot``."""

from medrot.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
