"""netd stands in for the C library beneath libslirp, so it must know all that libslirp calls."""
import re

from lab import Lab, plan

NETD = plan.PREFIX / "libexec/postern/netd"

# These make no system call, or none but malloc's and a last message.
HARMLESS = r"""
    _ITM_\w+ __gmon_start__ __cxa_finalize __errno_location __assert_fail __stack_chk_\w+
    (__)?mem(cmp|cpy|move|set)(_chk)? str(casecmp|chr|cmp|error|len|ncmp|str|tol) qsort
    __isoc\d+_(sscanf|strtol) in6addr_\w+ inet_(ntop|pton) sigemptyset
    g_(malloc0?|malloc_n|realloc|free|getenv|log|v?snprintf|parse_debug_string|error_free)
    g_(str\w+|assertion_message\w*|return_if_fail_warning|warn_message)
""".split()

# Reached only through what netd never gives to libslirp. The jail would kill most of them.
UNREACHED = {
    "forwarded ports": "accept bind listen getsockname getnameinfo",
    "UDP and ICMP": "ioctl recvfrom recvmsg sendto",
    "DNS": "fopen64 fgets fclose stat64 if_nametoindex",
    "TFTP": "open64 lseek64 read",
    "IPv6": "g_rand_int_range",
    "commands": "g_shell_parse_argv g_spawn_async_with_fds setsid signal sigprocmask",
}


def symbols(lab: Lab, which: str, path: object) -> set[str]:
    listed = lab.host.run(f"nm -D --{which}-only --format=just-symbols {path}").ok()
    return {symbol.partition("@")[0] for symbol in listed.split()}


def test_every_call_that_libslirp_imports_is_overridden_or_known(lab: Lab) -> None:
    library, = re.findall(r"=> (\S*libslirp\S*)", lab.host.run(["ldd", NETD]).ok())
    imported, overridden = symbols(lab, "undefined", library), symbols(lab, "defined", NETD)
    assert {"socket", "connect", "send", "recv", "close"} <= imported & overridden
    left = imported - overridden - set(" ".join(UNREACHED.values()).split())
    assert [name for name in left if not re.fullmatch("|".join(HARMLESS), name)] == []
