"""Show, Attend and Tell (Xu et al., 2015). The public names are listed in `__init__.pyi`."""

import lazy_loader

__version__ = "0.3.0"

# Each is imported on first use, so that `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
