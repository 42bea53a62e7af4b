"""python -m octavo.export MODEL OUT.onnx: writes a PyTorch file as ONNX for octavo-convert, which calls this."""

import argparse
import sys
from pathlib import Path

from .errors import Error, escape_control_characters


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m octavo.export", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--size", metavar="WxH", help="for a model that cannot run on a guessed size")
    arguments = parser.parse_args()
    try:
        from .pytorch.translation import open_source, translate_source  # noqa: I001 (first, as it says what is missing)
        from .conversion import parse_size

        size = None if arguments.size is None else parse_size(arguments.size)
        with open_source(arguments.model) as source:
            translation = translate_source(source, size=size)
        if translation.warning:
            print(f"warning: {escape_control_characters(translation.warning)}", file=sys.stderr)
        if arguments.output.exists() and arguments.output.samefile(arguments.model):
            raise Error("the output would overwrite the model. Choose another path.")
        arguments.output.write_bytes(translation.model.SerializeToString())
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
