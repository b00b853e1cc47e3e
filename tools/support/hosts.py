"""A consortium whose parties are separate hosts, and run the package from a wheel."""

import contextlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tools.support.consortium import ROOT, Consortium
from tools.support.network import Host, Network, WebProxy


def why_no_hosts() -> str:
    """Empty where this process may make them."""
    try:
        Host("192.0.2.1").close()
    except (OSError, AttributeError, subprocess.CalledProcessError) as error:
        return f"needs network namespaces, /dev/net/tun and `ip` ({error})"
    return ""


class Hosts(Consortium):
    """Sites can only dial out, to the coordinator. The last cannot even do that, and goes through a web proxy."""

    def __init__(self, root: Path, names: tuple[str, ...]) -> None:
        *direct, self.proxied = names
        self.network = Network(["hub", "proxy", *names])
        self.network.allowed = {(name, "hub") for name in (*direct, "proxy")} | {(self.proxied, "proxy")}
        self.hosts = dict(self.network.hosts)
        super().__init__(root, f"{self.hosts['hub'].address}:8443")
        self.proxy = self.hosts["proxy"].call(WebProxy, self.hosts["proxy"].address, self.address)
        self.installed = root / "installed"
        build = [sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", root, ROOT]
        subprocess.run(build, check=True, capture_output=True)
        zipfile.ZipFile(next(root.glob("*.whl"))).extractall(self.installed)

    def __exit__(self, *failure: object) -> None:
        with self.network, contextlib.closing(self.proxy.socket):
            super().__exit__(*failure)
            self.proxy.shutdown()

    def join(self, name: str, data: Path, *options: object, budget: object = "none") -> None:
        proxy = ("--proxy", self.proxy.url) if name == self.proxied else ()
        super().join(name, data, *options, *proxy, budget=budget)

    def on(self, name, function, *arguments, **options):
        return self.hosts[name].call(function, *arguments, **options)

    def popen(self, name, words, **options):
        """Outside the checkout, and with none of this machine's proxies."""
        home = self.root / f"{name}-home"
        home.mkdir(exist_ok=True)
        inherited = {key: value for key, value in os.environ.items() if not key.casefold().endswith("_proxy")}
        own = {"PYTHONPATH": str(self.installed), "HOME": str(home), "XDG_CACHE_HOME": str(self.root / "cache")}
        return super().popen(name, words, cwd=home, env=inherited | own, **options)
