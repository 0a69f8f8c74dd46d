"""MindSpore's logging functions, on the standard logger called ``mindspore``."""

import logging

__all__ = ["critical", "debug", "error", "info", "warning"]

_logger = logging.getLogger("mindspore")

debug = _logger.debug
info = _logger.info
warning = _logger.warning
error = _logger.error
critical = _logger.critical
