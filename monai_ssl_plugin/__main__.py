"""``python -m monai_ssl_plugin``."""

import sys

from monai_ssl_plugin.cli import main

if __name__ == "__main__":
    sys.exit(main())
