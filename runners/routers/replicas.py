"""One router, or several on different nodes behind nginx."""

from collections.abc import Sequence

from infersweep.runners.launch import Deployment, Front, Helper, Program, url_of


def front(deployment: Deployment, program: Program) -> Front:
    routing = deployment.routing
    if routing.replicas == 1:
        url = url_of("router")
        return Front(url, (Helper("router", "router", program),), rosters=(url,))
    nodes = 1 + max(seat.node for worker in deployment.workers for seat in worker.seats)
    # The first node has the clients, so it gets a router last.
    routers = [
        Helper(f"router-{index}", "router", program, node=(index + 1) % nodes)
        for index in range(routing.replicas)
    ]
    names = [router.name for router in routers]
    nginx = Program(
        argv=("nginx", "-c", "${scratch}/nginx.conf"),
        health="tcp://${host}:${port}",
        files={"nginx.conf": _configuration(names, routing.affinity)},
    )
    helpers = (*routers, Helper("nginx", "nginx", nginx, in_image=False))
    return Front(url_of("nginx"), helpers, rosters=tuple(map(url_of, names)))


def _configuration(routers: Sequence[str], header: str | None) -> str:
    """Nothing is buffered or tried twice, since either would hide in the numbers."""
    session = f"$http_{header.lower().replace('-', '_')}" if header else "$request_id"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    lines = [
        "daemon off;",
        "error_log stderr;",
        "worker_processes 4;",
        'pid "${scratch}/nginx.pid";',
        "events { worker_connections 32768; }",
        "http {",
        "  access_log off;",
        "  client_max_body_size 0;",
        *(f'  {kind}_temp_path "${{scratch}}/nginx";' for kind in kinds),
        f'  map {session} $session {{ "" $request_id; default {session}; }}',
        "  upstream routers {",
        "    hash $session consistent;" if header else "    least_conn;",
        *(f"    server ${{{name}.host}}:${{{name}.port}} max_fails=0;" for name in routers),
        "    keepalive 1024;",
        "  }",
        "  server {",
        "    listen ${host}:${port} backlog=4096;",
        "    location / {",
        "      proxy_pass http://routers;",
        "      proxy_http_version 1.1;",
        '      proxy_set_header Connection "";',
        "      proxy_buffering off;",
        "      proxy_request_buffering off;",
        "      proxy_next_upstream off;",
        "      proxy_read_timeout 1d;",
        "    }",
        "  }",
        "}",
    ]
    return "\n".join(lines) + "\n"
