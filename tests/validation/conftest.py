from support.pooling import archive

__all__ = ["archive"]
