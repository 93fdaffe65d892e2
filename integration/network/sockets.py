"""What programs expect of sockets. The argument names one check."""

import array, errno, fcntl, os, select, signal, socket, struct, sys, tempfile, threading, time
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOL_SOCKET


def fails(number, act, *args):
    try:
        act(*args)
    except OSError as error:
        assert error.errno == number, error
    else:
        raise AssertionError(f"{act}{args} succeeded")


def talks(server, client):
    accepted = server.accept()[0]
    client.sendmsg([b"he", b"llo"])
    client.close()
    assert accepted.recvmsg(9)[0] == b"hello" and accepted.recv(1) == b""


def tcp():
    pairs = ("127.0.0.1",) * 2, ("0.0.0.0", "127.0.0.5"), ("::1",) * 2, ("::", "::1")
    for (bound, dialled), port in ((pair, port) for pair in pairs for port in (0, 7, 5432)):
        family = AF_INET6 if ":" in bound else AF_INET
        server = socket.create_server((bound, port), family=family)
        address, given, *_ = server.getsockname()
        assert address == bound and given == (port or given) and given
        fails(errno.EADDRINUSE, socket.socket(family).bind, (bound, given))
        client = socket.create_connection((dialled, given))
        accepted, peer = server.accept()
        assert client.getpeername()[:2] == accepted.getsockname()[:2] == (dialled, given)
        assert peer == client.getsockname()
        fails(errno.EISCONN, client.connect, (dialled, given))
        talks(server, socket.create_connection((dialled, given), timeout=60))
        server.listen(5)
        client.close(), server.close()
        fails(errno.ECONNREFUSED, socket.create_connection, (dialled, given))
    four, six = socket.create_server(("0.0.0.0", 81)), socket.create_server(("::", 81), family=AF_INET6)
    talks(four, socket.create_connection(("127.0.0.1", 81)))
    talks(six, socket.create_connection(("::1", 81)))
    unbound = socket.socket()
    unbound.listen()
    talks(unbound, socket.create_connection(unbound.getsockname()))
    fails(errno.ENOTCONN, socket.socket().getpeername)


def many():
    kept, idle = socket.create_server(("127.0.0.1", 82)), socket.socket(type=SOCK_DGRAM)
    idle.bind(("127.0.0.1", 82))
    for _ in range(300):
        with socket.socket() as finder, socket.socket(type=SOCK_DGRAM) as other:
            finder.bind(("", 0)), other.bind(("", 83))
            address = finder.getsockname()
        with socket.create_server(address) as server:
            talks(server, socket.create_connection(address))
    talks(kept, socket.create_connection(("127.0.0.1", 82)))
    idle.sendto(b"x", ("127.0.0.1", 82))
    assert idle.recvfrom(1) == (b"x", ("127.0.0.1", 82))


def queue():
    """A connection that waits for a full queue holds up no other call."""
    for family, address in (AF_UNIX, "\0full"), (AF_INET, ("127.0.0.1", 84)):
        server = socket.socket(family)
        server.bind(address), server.listen(0)
        clients = [socket.socket(family) for _ in range(2)]
        clients[0].connect(address)
        waiting = threading.Thread(target=clients[1].connect, args=[address], daemon=True)
        waiting.start(), time.sleep(0.1)
        os.mkdir("made"), os.rmdir("made")
        assert waiting.is_alive()
        with socket.socket(family) as impatient:
            impatient.setsockopt(SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("qq", 0, 50_000))
            assert impatient.connect_ex(address) in (errno.EAGAIN, errno.EINPROGRESS)
        server.accept(), waiting.join(), talks(server, clients[1])


def udp():
    for family, bound, to in (AF_INET, "0.0.0.0", "127.0.0.1"), (AF_INET6, "::1", "::1"):
        server, client = socket.socket(family, SOCK_DGRAM), socket.socket(family, SOCK_DGRAM)
        assert server.getsockopt(SOL_SOCKET, socket.SO_TYPE) == SOCK_DGRAM
        server.bind((bound, 0))
        at = to, server.getsockname()[1]
        fails(errno.EADDRINUSE, client.bind, at)
        client.sendto(b"one", at), client.sendmsg([b"t", b"wo"], [], 0, at), client.sendto(b"three", at)
        assert server.recv(9) == b"one" and server.recvfrom(9, socket.MSG_PEEK)[0] == b"two"
        data, _, flags, source = server.recvmsg(2)
        assert (data, flags, source[:2]) == (b"tw", socket.MSG_TRUNC, (to, client.getsockname()[1]))
        assert server.recvfrom(9) == (b"three", source)
        client.connect(at)
        assert client.getpeername()[:2] == at and client.getsockname() == source
        threading.Timer(0.05, os.write, [client.fileno(), b"late"]).start()
        assert server.recvfrom(9) == (b"late", source)
        server.sendto(b"", source), server.sendto(b"back", source)
        assert client.recvfrom(9)[0] == b"" and os.read(client.fileno(), 9) == b"back"
        server.setsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, array.array("l", [0, 20_000]))
        fails(errno.EAGAIN, server.recvfrom, 9)
        server.close()
        socket.socket(family, SOCK_DGRAM).bind(at)
    while threading.active_count() > 1:
        time.sleep(0.01)
    signal.signal(signal.SIGALRM, lambda *_: os.close(-1))
    silent = socket.socket(type=SOCK_DGRAM)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    fails(errno.EBADF, silent.recvfrom, 9)
    SIOCGIFNETMASK = 0x891B
    assert fcntl.ioctl(socket.socket(type=SOCK_DGRAM), SIOCGIFNETMASK, b"lo".ljust(40, b"\0"))[20:24] == b"\xff\0\0\0"


def unix():
    places = "here", os.path.abspath("there"), tempfile.mktemp(), f"/tmp/{os.urandom(8).hex()}", os.path.expanduser("~/s"), b"\0name"
    for address in places:
        server, client = socket.socket(AF_UNIX), socket.socket(AF_UNIX)
        server.bind(address), server.listen(), client.connect(address)
        # With namespaces, the broker binds a relative path in the workspace by its whole name.
        assert server.getsockname() == client.getpeername() in (address, os.path.abspath("here"))
        fails(errno.EADDRINUSE, socket.socket(AF_UNIX).bind, address)
        talks(server, client), server.close()
        fails(errno.ECONNREFUSED, socket.socket(AF_UNIX).connect, address)
        if isinstance(address, str):
            os.unlink(address)
            fails(errno.ENOENT, socket.socket(AF_UNIX).connect, address)
        receiver, sender = socket.socket(AF_UNIX, SOCK_DGRAM), socket.socket(AF_UNIX, SOCK_DGRAM)
        receiver.bind(address), sender.bind(""), sender.sendto(b"x", address)
        assert receiver.recvfrom(9) == (b"x", sender.getsockname())
        sender.connect(address)
        threading.Thread(target=lambda: [sender.send(b"%9000d" % n) for n in range(200)]).start()
        time.sleep(0.05)
        assert [int(receiver.recv(9000)) for _ in range(200)] == list(range(200))
        if isinstance(address, str):
            os.unlink(address)
    for kind in socket.SOCK_STREAM, SOCK_DGRAM, socket.SOCK_SEQPACKET:
        one, other = socket.socketpair(AF_UNIX, kind)
        socket.send_fds(one, [b"x"], [os.open("/dev/zero", os.O_RDONLY)])
        assert os.read(socket.recv_fds(other, 1, 1)[1][0], 1) == b"\0"


globals()[sys.argv[1]]()
