"""The flags that several steps of `vps data` share."""

from typing import Annotated

from typer import Option

NAMED = "a model, or a config file that names one"

ValidationFlag = Annotated[
    float, Option(min=0, max=1, help="The share held out, where tasks have no split column.")
]
DecimalsFlag = Annotated[
    int, Option(min=0, max=3, help="Round readers' boxes outward to this many places of a tile.")
]
