"""The table: each row's work, contenders and target."""
from typing import Optional

from . import jobs, loads, scale
from .loads import Https
from .measure import LIMIT, SUBJECT, Row, Target, race
from .proxies import haproxy, mitmproxy, nginx, proxied, with_dnsmasq
from .stacks import (BY_ADDRESS, BY_NAME, JUMBO, WITH_SECRET, Builder, allow_list, beside_idle,
                     kernel, passt, pasta, postern, postern_run, postern_socket, slirp4netns)
from .world import ADDRESS6, H1, H2, KEY, Site

Contenders = dict[str, Builder]
DIRECTIONS = {"up": False, "down": True}
NO_SLOWER = Target(ratio=1)
ROWS: dict[str, Row] = {}


def frames(flags: str, mtu: int, ours: Optional[int] = None, publish: bool = False) -> Contenders:
    return {SUBJECT: postern(f"{flags} --mtu {ours or mtu}", publish=publish),
            "pasta": pasta(mtu, publish), "slirp4netns": slirp4netns(mtu, publish),
            **({} if publish else {LIMIT: kernel})}


def proxies(site: Site, mtu: int = JUMBO, ours: Builder = postern(WITH_SECRET),
            every: bool = False) -> Contenders:
    """Postern keeps its default MTU, and the peers get `mtu`."""
    contenders = {SUBJECT: ours,
                  "pasta+nginx": proxied(pasta(mtu), nginx, site),
                  "slirp4netns+nginx": proxied(slirp4netns(mtu), nginx, site),
                  "pasta+haproxy": proxied(pasta(mtu), haproxy, site)}
    if every:
        contenders |= {"slirp4netns+haproxy": proxied(slirp4netns(mtu), haproxy, site),
                       LIMIT: kernel}
    # As a reverse proxy, Debian 12's mitmproxy offers no h2.
    if every and not site.h2:
        contenders["pasta+mitmproxy"] = proxied(pasta(mtu), mitmproxy, site)
    return contenders


def decrypting(secrets: int) -> Builder:
    """KEY is the first secret, if there is any."""
    return postern(BY_NAME, {"tls": {"enabled": True}, "secrets": [
        {"env_var": f"KEY{n or ''}", "value": f"{n or ''}{KEY}",
         "allowed_hosts": [f"*.{H1.domain}", f"*.{H2.domain}"]} for n in range(secrets)]})


def add_https_rows() -> None:
    headline = Target(ratio=1.3, cpu=2)
    ROWS["https"] = race("HTTPS request with a secret, HTTP/1.1, 64 connections",
                         Https(H1).requests(64), proxies(H1, every=True), headline)
    ROWS["https-h2"] = race("HTTPS request with a secret, h2, 64 connections",
                            Https(H2, h2=True).requests(64), proxies(H2, every=True), headline)
    ROWS["https-1"] = race("HTTPS request with a secret, 1 connection", Https(H1).requests(1),
                           proxies(H1), NO_SLOWER)
    ROWS["https-1000"] = race("HTTPS request with a secret, 1,000 connections",
                              Https(H1).requests(1000), proxies(H1), Target())
    ROWS["https-run"] = race("HTTPS request with a secret, under policyctl run",
                             Https(H1).requests(64), proxies(H1, ours=postern_run(WITH_SECRET)),
                             headline)
    ROWS["https-connect"] = race("New HTTPS connection with a secret", Https(H1).connections(),
                                 proxies(H1), Target(cpu=2))
    ROWS["https-names"] = race("HTTPS request with a secret to each of 200 names",
                               Https(H1).many_names(), proxies(H1), Target())
    for way, load in ("up", Https(H1).upload()), ("down", Https(H1).download()):
        ROWS[f"https-{way}"] = race(f"HTTPS bulk {way}, decrypted, with a secret, MTU 1500", load,
                                    proxies(H1, 1500, every=True), Target(ratio=2))
    ROWS["tls-down"] = race("HTTPS bulk down, by name, not decrypted, MTU 1500",
                            Https(H1, key=False).download(), frames(BY_NAME, 1500), Target())
    for count in 1, 100:
        ROWS[f"scrub-{count}"] = race(
            f"HTTPS bulk down, secrets: {count}, against none", Https(H1, key=False).download(),
            {SUBJECT: decrypting(count), "without": decrypting(0)}, Target(ratio=0.85))


def add_pairing_rows() -> None:
    for guest, site, key in ((g, s, k) for g in ("h1", "h2") for s in (H1, H2) for k in (1, 0)):
        https, origin = Https(site, guest == "h2", bool(key)), "h2" if site.h2 else "h1"
        name = f"pair-{guest}-{origin}{'' if key else '-plain'}"
        title = f"{guest} guest, {origin} origin, {'a' if key else 'no'} secret"
        ROWS[name] = race(f"Requests: {title}", https.requests(64),
                          proxies(site, ours=decrypting(key)), Target())
        ROWS[f"{name}-down"] = race(f"Bulk down: {title}", https.download(),
                                    proxies(site, ours=decrypting(key)), Target())
    # The rows https and https-h2 measure these.
    del ROWS["pair-h1-h1"], ROWS["pair-h2-h2"]


def add_bulk_rows(way: str, down: bool) -> None:
    def add(name: str, title: str, host: str, contenders: Contenders, target: Target) -> None:
        ROWS[name] = race(f"TCP bulk {way}, {title}", loads.tcp_bulk(host, down), contenders,
                          target)

    thrice = Target(ratio=3)
    add(f"tcp-{way}", "by address, MTU 1500", H1.address, frames(BY_ADDRESS, 1500), thrice)
    add(f"tcp-{way}-name", "by name, MTU 1500", H1.name, frames(BY_NAME, 1500), thrice)
    add(f"tcp-{way}-ipv6", "IPv6, MTU 1500", ADDRESS6, frames(BY_ADDRESS, 1500), thrice)
    add(f"tcp-{way}-jumbo", f"MTU {JUMBO}", H1.address, frames(BY_ADDRESS, JUMBO), NO_SLOWER)
    for kind, mtu, suffix in ("stream", 1500, ""), ("stream", JUMBO, "-jumbo"), ("dgram", 1500, ""):
        add(f"{kind}-{way}{suffix}", f"{kind} socket, IPv6, MTU {mtu}", ADDRESS6,
            {SUBJECT: postern_socket(kind, mtu), "passt": passt(mtu)},
            NO_SLOWER if kind == "stream" else Target())


def add_network_rows() -> None:
    best = frames(BY_ADDRESS, JUMBO, 1500)
    for name, peer in ("published", "another machine"), ("published-local", "the host's loopback"):
        ROWS[name] = race(f"TCP bulk from a published port to {peer}",
                          loads.published_bulk(name != "published"),
                          frames(BY_ADDRESS, JUMBO, publish=True), NO_SLOWER)
    ROWS["tcp-requests"] = race("TCP request and reply, 64 connections", loads.tcp_requests(64),
                                best, Target(ratio=1.3))
    ROWS["tcp-requests-1"] = race("TCP request and reply, 1 connection", loads.tcp_requests(1),
                                  best, Target(ratio=1.3))
    ROWS["tcp-connect"] = race("New TCP connection", loads.tcp_requests(16, True), best, NO_SLOWER)
    ROWS["udp"] = race("UDP request and reply", loads.udp_exchanges(), best, NO_SLOWER)
    ROWS["dns"] = race("Cached lookup", loads.cached_lookups(),
                       {SUBJECT: postern(BY_NAME), "pasta+dnsmasq": with_dnsmasq(pasta(JUMBO)),
                        "slirp4netns+dnsmasq": with_dnsmasq(slirp4netns(JUMBO))},
                       Target(ratio=1, cpu=2))
    ROWS["idle-flows"] = race(
        "Requests beside 10,000 idle flows, against none", loads.tcp_requests(1),
        {SUBJECT: beside_idle(postern(BY_ADDRESS), 10000), "without": postern(BY_ADDRESS)},
        Target(ratio=0.9))
    ROWS["rules"] = race(
        "A request a connection under 100,000 rules, against 10", loads.tcp_requests(16, True),
        {SUBJECT: postern(policy=allow_list(100000)), "without": postern(policy=allow_list(10))},
        Target(ratio=0.9))


def add_job_rows() -> None:
    for name, title, load in [("git", "git clone of 2,000 files", jobs.git_clone()),
                              ("pip", "pip install of 50 packages", jobs.pip_install())]:
        ROWS[name] = race(title, load, proxies(H2), Target())
        ROWS[f"{name}-far"] = jobs.delayed(race(f"{title}, origin {jobs.DELAY_MS} ms away", load,
                                                proxies(H2), Target()))


add_https_rows()
for direction in DIRECTIONS.items():
    add_bulk_rows(*direction)
add_network_rows()
add_pairing_rows()
add_job_rows()
ROWS |= scale.ROWS
