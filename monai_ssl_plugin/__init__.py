"""Semi-supervised learning for MONAI."""

import sys as _sys
from pathlib import Path as _Path

from monai_ssl_plugin.version import __version__ as __version__

_program = _sys.orig_argv[1:3]
# A config can use a class's short name only once its module is imported, so these imports can't be lazy. Our command
# line is the exception: it imports what each command needs, and answers --help without loading torch.
if _program != ["-m", "monai_ssl_plugin"] and [_Path(word).stem for word in _program[:1]] != ["monai-ssl"]:
    from monai_ssl_plugin import bundle as bundle
    from monai_ssl_plugin.api import *
    from monai_ssl_plugin.data import *
    from monai_ssl_plugin.geometry import *
    from monai_ssl_plugin.handlers import *
    from monai_ssl_plugin.inferers import *
    from monai_ssl_plugin.losses import *
    from monai_ssl_plugin.methods import *
    from monai_ssl_plugin.metrics import *
    from monai_ssl_plugin.networks import *
    from monai_ssl_plugin.transforms import *
