"""A config that is being run. This is the only module that touches MONAI's parser.

MONAI gives a component no way to see its config, and accepts any override. To refuse a mistyped one, and to write a
run's own configs, we find the parser on the call stack.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.bundle import DEFAULT_EXP_MGMT_SETTINGS, ConfigParser, ConfigWorkflow

from monai_ssl_plugin.errors import InputError, causes


@dataclass
class Config:
    parser: ConfigParser
    folder: Path | None
    """Where its file is, if it has one."""

    @classmethod
    def load(cls, file: Path, overrides: Mapping[str, Any] | None = None, **objects: Any) -> Config:
        """
        Args:
            objects: finished components, in place of the file's.
        """
        parser = ConfigParser(ConfigParser.load_config_file(file), globals={f"_{k}": v for k, v in objects.items()})
        parser.update({**(overrides or {}), **{name: f"$_{name}" for name in objects}})
        return cls(parser, file.resolve().parent)

    @classmethod
    def calling(cls) -> Config:
        """The config that called the function which asks."""
        parser, frame = None, inspect.currentframe()
        while frame := frame and frame.f_back:
            owner = frame.f_locals.get("self")
            if parser is None and isinstance(owner, ConfigParser):
                parser = owner
            elif isinstance(owner, Config | ConfigWorkflow) and parser is getattr(owner, "parser", owner):
                return owner if isinstance(owner, Config) else cls(owner.parser, owner.config_root_path.resolve())
        if parser is None:
            raise RuntimeError("this function can only be called from a bundle's config")
        return cls(parser, None)

    @property
    def content(self) -> dict[str, Any]:
        """As it is written, with the overrides."""
        return {key: value for key, value in self.parser.get().items() if key != "_meta_"}

    @cached_property
    def files(self) -> dict[str, Any]:
        """The configs beside it, itself included, as they are on disk."""
        paths = (
            [path for path in self.folder.iterdir() if path.suffix in (".yaml", ".yml", ".json")] if self.folder else []
        )
        return {path.name: ConfigParser.load_config_file(path) for path in paths}

    @property
    def added_by_tracking(self) -> list[Any]:
        return [settings["configs"] for settings in DEFAULT_EXP_MGMT_SETTINGS.values()]

    def written(self, id: str) -> Any:
        return self.parser[id]

    def value(self, id: str) -> Any:
        return self.parser.get_parsed_content(id)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """As under ``monai.bundle.run``, the bundle's own scripts can be imported. A refusal comes unwrapped."""
        assert self.folder
        sys.path.insert(1, root := str(self.folder.parent))
        try:
            yield
        except Exception as error:
            if refusal := next((cause for cause in causes(error) if isinstance(cause, InputError)), None):
                raise refusal from None
            raise
        finally:
            sys.path.remove(root)


def config_root() -> str:
    """The folder of the bundle whose config is being run: the default ``bundle_root``."""
    folder = Config.calling().folder
    return str(folder.parent if folder else Path.cwd())
