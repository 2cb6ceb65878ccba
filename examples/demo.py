"""The main job from end to end. It needs no data of yours, and ends with an HTML report."""

import shlex
import time
from pathlib import Path

from linearmodels.datasets import french

import factorkit as fk
from factorkit.cli import main as command_line


def heading(text: str) -> None:
    print(f"\n{'=' * 100}\n{text}\n{'=' * 100}")


started = time.perf_counter()
fk.show_config()

heading("1. SIMULATED stocks: three signals are priced, and outliers hide the first")
market = fk.simulate.characteristics(months=240, stocks=1500, priced=3, useless=5, premium=0.004)
print(market, end="\n\n")
filled = fk.impute(market.panel, market.signals).panel
print(fk.compare_fama_macbeth(filled, "ret", market.signals, lag=1), end="\n\n")
print(fk.select_characteristics(filled, "ret", market.signals, lag=1, method="mopt"))

heading("2. REAL portfolios: Kenneth French's data library, as shipped with linearmodels")
data = french.load().set_index("dates")
portfolios = data.filter(regex=r"^S\d[VM]\d$")
factors = data[["MktRF", "SMB", "HML", "Mom"]]
print(fk.select_factors(portfolios, factors, risk_free=data["RF"]))

heading("3. SIMULATED minutes: 300 stocks follow a few leaders, and an online LASSO finds them")
minutes = fk.simulate.minute_returns(stocks=300, days=3, loading=0.08, replacement=0).returns
print(fk.evaluate_forecasts(fk.online_lasso(minutes)))

heading("4. The SIMULATED stocks again, from a file to a report by the command line")
folder = Path("build", "demo")
folder.mkdir(parents=True, exist_ok=True)
market.frame.to_parquet(folder / "simulated.parquet")
arguments = (
    f"study {folder.as_posix()}/simulated.parquet --entity permno --time date --return ret --lag 1 "
    f"--cost 0.002 --title 'Which simulated signals predict returns?' "
    f"--output {folder.as_posix()}/report.html"
)
print(f"$ factorkit {arguments}\n")
status = command_line(shlex.split(arguments))
print(f"The demo took {time.perf_counter() - started:.0f} s.")
raise SystemExit(status)
