"""``FileWriter``, for the packages that import it beside a model. rowkit neither writes nor reads MindRecord files."""

from ._errors import not_provided

__all__ = ["FileWriter"]


class FileWriter:
    """Raises ``NotImplementedError`` when it is made."""

    def __init__(self, file_name: str, shard_num: int = 1, overwrite: bool = False) -> None:
        raise NotImplementedError(f"{not_provided('MindRecord files')}; give the rows to a GeneratorDataset")
