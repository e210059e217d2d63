"""Semi-supervised learning for MONAI."""

import sys as _sys
from pathlib import Path as _Path

from monai_ssl_plugin.version import __version__ as __version__

# While Python imports what `-m` names, that name is only in orig_argv.
_program = _sys.orig_argv[-len(_sys.argv)] if _sys.argv[:1] == ["-m"] else "".join(_sys.argv[:1])
# A config can use a class's short name only once its module is imported, so these imports can't be lazy. Our command
# line is the exception: it imports what each command needs, and answers --help without loading torch.
if _program != "monai_ssl_plugin" and _Path(_program).stem != "monai-ssl":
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
