"""The lab itself: the other tests lean on these facts."""
import socket

import pytest

from lab import Authority, Lab, Reply, plan, wait_for


def test_the_only_link_leads_to_the_world_and_no_further(lab: Lab) -> None:
    for place, link in (lab.host, "uplink"), (lab.world, "downlink"):
        links = place.run("ip -j link show up").json()
        assert [entry["ifname"] for entry in links] == ["lo", link]
    assert lab.world.run("ip route show default; ip -6 route show default").ok() == ""


def test_tests_refuse_to_run_outside_the_lab(lab: Lab) -> None:
    result = lab.namespace().run(["/usr/bin/python3", "-m", "pytest", "--basetemp", lab.tmp / "x",
                                  "--collect-only", __file__])
    assert result.status != 0 and "only inside the lab" in result.err


@pytest.mark.parametrize("name, protocol", [("www", "HTTP/2.0"), ("v6", "HTTP/2.0"),
                                            ("h1", "HTTP/1.1")])
def test_the_host_trusts_nginx(lab: Lab, name: str, protocol: str) -> None:
    fetched = lab.host.run(f"curl -sS https://{name}.example.com/protocol", user="alice")
    assert fetched.ok() == protocol + "\n"
    assert wait_for(lab.nginx.requests)[0]["sni"] == f"{name}.example.com"


def test_a_slow_server_is_awaited_on_a_port_that_nginx_has_too(lab: Lab) -> None:
    address = lab.name("slow.example.net")
    serve = f"import socket; socket.create_server(('{address}', 443)).accept()"
    lab.world.server(f'sleep 0.5; /usr/bin/python3 -c "{serve}"', 443)
    assert lab.host.connect(address, 443).recv(1) == b""


def test_nginx_stores_uploads_and_echoes(lab: Lab) -> None:
    lab.host.run("curl -fsS -T - https://www.example.com/upload/a", input="content").ok()
    assert (lab.nginx.root / "upload/a").read_text() == "content"
    assert lab.host.run("curl -fsS -d content https://h1.example.com/body").ok() == "content"
    assert "x-api-key: k" in lab.host.run("curl -H 'X-Api-Key: k' www.example.com/headers").ok()


def test_the_origin_records_requests(lab: Lab) -> None:
    lab.origin.routes["/pieces"] = lambda request: Reply([b"got ", request.body])
    fetched = lab.host.run("curl -sS -T - -H 'X-Key: k' https://api.example.com/pieces", input="it")
    assert fetched.ok() == "got it"
    request = lab.origin.wait()
    assert (request.sni, request.header("x-key")) == ("api.example.com", "k")


def test_another_authority_is_not_trusted(lab: Lab) -> None:
    stranger = Authority()
    lab.origin.listen(lab.world, lab.name("new.example.net"),
                      certificate=stranger.issue("new.example.net"))
    assert lab.host.run("curl https://new.example.net/").status == 60
    assert lab.host.run(f"curl --cacert {stranger.cert} https://new.example.net/").ok() == "ok\n"


def test_the_zone_follows_changes_and_queries_are_logged(lab: Lab) -> None:
    with pytest.raises(socket.gaierror):
        lab.host.resolve("alias.test")
    lab.name("alias.test", "CNAME edge.example.net")
    for _ in range(2):
        address = lab.name("*.example.net")
        assert lab.host.resolve("alias.test") == [address]
    assert lab.resolver.names() == ["alias.test"]


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_server_can_take_any_address_of_the_world(lab: Lab, ipv6: bool) -> None:
    address = lab.address(ipv6)
    port = lab.world.serve(lambda sock: sock.sendall(sock.getpeername()[0].encode()), address)
    assert lab.host.connect(address, port).recv(100).decode() == (plan.HOST6 if ipv6 else plan.HOST)


def test_syslog_parses_records_and_can_go_away(lab: Lab) -> None:
    lab.syslog.stop()
    assert lab.host.run("logger --socket-errors=on -u /dev/log lost").status != 0
    lab.syslog.start()
    lab.host.run("""logger -t other plain; logger -i -t postern '{"event": "x"}'""", user="bob")
    assert lab.syslog.wait(event="x") == {"event": "x"}
