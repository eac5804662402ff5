from support.archives import archive

__all__ = ["archive"]
