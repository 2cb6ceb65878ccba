"""Run the tests with other versions of the dependencies.

python tools/environments.py wrds|lowest [pytest's arguments]

The new environment lies over this one: it holds only the packages that differ.
"""

import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RUNTIME_EXTRAS = ("plot", "dask", "sklearn")


def lowest_versions() -> list[str]:
    extras = [each for name in RUNTIME_EXTRAS for each in PROJECT["optional-dependencies"][name]]
    return [each.replace(">=", "==") for each in (*PROJECT["dependencies"], *extras)]


def main(name: str, *arguments: str) -> int:
    packages = {"wrds": ["wrds"], "lowest": lowest_versions()}[name]
    folder = CHECKOUT / "build" / name
    venv.create(folder, clear=True, symlinks=True)
    layers = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    own = sysconfig.get_path("purelib", vars={"base": str(folder)})
    Path(own, "beneath.pth").write_text(layers, encoding="utf-8")
    python = str(folder / "bin" / "python")
    # With our own requirements beside them, pip proves that both can be met.
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
    subprocess.run([*install, *packages, *PROJECT["dependencies"]], check=True)
    subprocess.run([python, "-c", "import factorkit; factorkit.show_config()"], check=True)
    pytest = [python, "-m", "pytest"]
    if name == "lowest":  # old releases warn of each other's later ones, which is not ours to mend
        pytest += ["-W", "default::DeprecationWarning"]
    return subprocess.run([*pytest, *arguments], cwd=CHECKOUT).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
