"""Programs that fork, and servers with workers and threads, on loopback."""

import contextlib
import getpass
import http.client
import socket
import subprocess
import time

from strict.running import each_method, environment_for, run

SCRIPT = """
value=outer
twice() { echo "$1$1"; }
(value=inner; twice $value) | tr a-z A-Z
for word in a b; do echo "$(twice "$(twice $word)")" & wait; done
echo $value
"""

NGINX = """
daemon off; worker_processes 2; pid pid; error_log stderr warn;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  server { listen 127.0.0.1:PORT; location / { return 200 "$uri"; } }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(port, *command):
    with subprocess.Popen(command, env=environment_for(""), stderr=subprocess.PIPE, text=True) as server:
        try:
            while True:
                assert server.poll() is None, server.stderr.read()
                with (
                    contextlib.suppress(ConnectionRefusedError),
                    socket.create_connection(("127.0.0.1", port)),
                ):
                    break
                time.sleep(0.02)
            yield
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait()) == ("", 0)


@each_method
def test_a_shell_script(method):
    assert run("bash", "-c", SCRIPT, options=method).is_quiet("INNERINNER\naaaa\nbbbb\nouter\n")


def test_nginx(tmp_path):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    with serving(port, "/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
        for number in range(200):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
                client.request("GET", f"/{number}")
                assert client.getresponse().read() == f"/{number}".encode()


def test_memcached():
    port = free_port()
    with serving(port, "memcached", "-l", "127.0.0.1", "-p", str(port), "-U", "0", "-u", getpass.getuser()):
        for number in range(100):
            value = b"v" * (1 + number * 97)
            with socket.create_connection(("127.0.0.1", port)) as client, client.makefile("rb") as replies:
                client.sendall(b"set k%d 0 0 %d\r\n%s\r\nget k%d\r\n" % (number, len(value), value, number))
                lines = [replies.readline() for _ in range(4)]
                assert (lines[0], lines[2], lines[3]) == (b"STORED\r\n", value + b"\r\n", b"END\r\n")
