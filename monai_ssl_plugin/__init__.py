"""Semi-supervised learning for MONAI."""

import sys as _sys
from pathlib import Path as _Path

# A config can use a class's short name only once its module is imported, so everything is imported here. The
# command line is the exception: it imports what each command needs, and answers --help without loading torch.
if _Path(_sys.argv[0]).stem != "monai-ssl" and _sys.orig_argv[1:3] != ["-m", "monai_ssl_plugin"]:
    from monai_ssl_plugin import bundle as bundle
    from monai_ssl_plugin.data import *
    from monai_ssl_plugin.geometry import *
    from monai_ssl_plugin.handlers import *
    from monai_ssl_plugin.inferers import *
    from monai_ssl_plugin.losses import *
    from monai_ssl_plugin.methods import *
    from monai_ssl_plugin.metrics import *
    from monai_ssl_plugin.networks import *
    from monai_ssl_plugin.transforms import *
