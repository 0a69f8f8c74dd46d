"""Getters that are private in MindSpore, but that its model zoo imports."""

from functools import partial

from .._parallel import get_auto_parallel_context

_get_device_num = partial(get_auto_parallel_context, "device_num")
_get_enable_parallel_optimizer = partial(get_auto_parallel_context, "enable_parallel_optimizer")
_get_full_batch = partial(get_auto_parallel_context, "full_batch")
_get_global_rank = partial(get_auto_parallel_context, "global_rank")
_get_gradients_mean = partial(get_auto_parallel_context, "gradients_mean")
_get_parallel_mode = partial(get_auto_parallel_context, "parallel_mode")
_get_parameter_broadcast = partial(get_auto_parallel_context, "parameter_broadcast")
_get_pipeline_stages = partial(get_auto_parallel_context, "pipeline_stages")
