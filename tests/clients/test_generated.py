"""Each client is generated from the committed spec, and runs its example of docs/clients.md."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from exemplar_jobs.runtime.processes import build_python_command
from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve import redis_binary
from tests.support.examples import PATH, parse_examples
from tests.support.service import Process, start_api
from tests.support.shared import ROOT

PAGE = ROOT / "docs" / "clients.md"
# It runs the example, and reports what that printed or threw to its own server.
WEB_PAGE = """<!doctype html>
<script type="importmap">
{"imports": {"openapi-fetch": "./node_modules/openapi-fetch/dist/index.mjs"}}
</script>
<script type="module">
const lines = [];
console.log = (...words) => lines.push(words.join(" "));
await import("./dist/example.js").catch(console.log);
await fetch("/", { method: "POST", body: lines.join("\\n") });
</script>
"""
BROWSER_ERROR_SCRIPT = """
const refused = await connect("{}", "wrong").GET("/v1/limits");
console.log(refused.error?.code, refused.response.headers.get("WWW-Authenticate"));
"""
LARGE_INTEGER_JOB = {
    "input": {"points": [[0, 0]], "ids": [2**53 + 1]},
    "metadata": {"values": [-(2**53) - 1, 7, 1e20]},
}
TYPESCRIPT_JOB_READER = """
const params = { path: { job_id: "ID" } };
const stored = unwrap(await client.GET("/v1/jobs/{job_id}", { params }));
console.log(JSON.stringify([stored.result?.exemplar_ids, stored.metadata]));
"""
GO_JOB_READER = """
stored, _, err := client.JobsAPI.GetJob(ctx, "ID").Execute()
check(err)
for _, value := range stored.Metadata["values"].([]interface{}) {
    fmt.Printf("%T %v\\n", value, value)
}
"""
BROWSER_OPTIONS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")


def run_command(*command, cwd, **variables):
    variables = {**os.environ, "PATH": PATH, **variables}
    completed = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def find_example(language, service):
    (match,) = (match for match in parse_examples(PAGE, service.url) if match.language == language)
    assert match.output
    return match


def test_python(service, tmp_path):
    run_command(ROOT / "openapi/python/generate", "client", cwd=tmp_path)
    program = find_example("python", service)
    program.assert_output(
        run_command(sys.executable, "-c", program.code, cwd=tmp_path, PYTHONPATH="client")
    )


def build_typescript(code, directory):
    # Beside the client, the example is type-checked and compiled along with it.
    (directory / "example.ts").write_text(code.replace('"exemplar-client"', '"./index.js"'))
    run_command(ROOT / "openapi/typescript/generate", directory, cwd=directory)


@needs_npm
def test_typescript(service, tmp_path):
    program = find_example("ts", service)
    job_id = service.client.run_job(LARGE_INTEGER_JOB)["id"]
    build_typescript(program.code + TYPESCRIPT_JOB_READER.replace("ID", job_id), tmp_path)
    *example_lines, job_line = run_command("node", "dist/example.js", cwd=tmp_path).splitlines()
    program.assert_output("\n".join(example_lines))
    expected = [["9007199254740993"], {"values": ["-9007199254740993", 7, 1e20]}]
    assert json.loads(job_line) == expected


@contextmanager
def serve_site(directory):
    """Yield the site's origin, and a function that opens its page and returns the page's output."""
    reports = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    def open_page():
        profile = directory / f"profile-{server.server_port}"
        options = [*BROWSER_OPTIONS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            options.append("--no-sandbox")
        with Process(["chromium", *options, origin]):
            return reports.get(timeout=120)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield origin, open_page
        finally:
            server.shutdown()


@pytest.mark.long
@needs_npm
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_typescript_in_a_browser_requires_an_allowed_cors_origin(service, tmp_path):
    (tmp_path / "index.html").write_text(WEB_PAGE)
    with (
        serve_site(tmp_path) as (origin, visit_listed),
        serve_site(tmp_path) as (_, visit_unlisted),
        start_api(service.redis_url, api_keys="page-key", cors_origins=origin) as api,
    ):
        program = find_example("ts", api)
        with_key = program.code.replace(f'"{api.url}"', f'"{api.url}", "page-key"')
        build_typescript(with_key + BROWSER_ERROR_SCRIPT.format(api.url), tmp_path)
        report = visit_listed()
        program.assert_output(report)
        assert "unauthorized Bearer" in report
        assert visit_unlisted() == "TypeError: Failed to fetch"


def install_or_skip(tool_name, *command):
    """Run the install `command` and return its stdout. Skip the test if it fails."""
    completed = subprocess.run(
        command, env={**os.environ, "PATH": PATH}, capture_output=True, text=True
    )
    if completed.returncode != 0:
        pytest.skip(f"{tool_name} cannot be installed: {completed.stderr.strip()[-300:]}")
    return completed.stdout.strip()


@pytest.fixture(scope="module")
def generator_jar():
    if not shutil.which("javac"):
        pytest.skip("needs a JDK")
    return install_or_skip("OpenAPI Generator", ROOT / "openapi/find-generator")


@pytest.fixture(scope="module")
def go():
    home = Settings().cache_dir / "go"
    install_or_skip(
        "Go", *build_python_command(redis_binary.__name__, str(home), "go-nocgo >=1.23")
    )
    return home / "prefix" / "bin" / "go"


@pytest.mark.long
def test_java(generator_jar, service, tmp_path):
    run_command(ROOT / "openapi/java/generate", "client", cwd=tmp_path)
    program = find_example("java", service)
    (tmp_path / "Example.java").write_text(program.code)
    sources = ["Example.java", *tmp_path.glob("client/src/main/**/*.java")]
    # The generator's jar holds the libraries that the client needs, so Maven need fetch nothing.
    libraries = ["--class-path", f"classes{os.pathsep}{generator_jar}"]
    run_command("javac", "--release", "11", *libraries, "-d", "classes", *sources, cwd=tmp_path)
    program.assert_output(run_command("java", *libraries, "Example", cwd=tmp_path))


@pytest.mark.long
def test_go(generator_jar, go, service, tmp_path):
    run_command(ROOT / "openapi/go/generate", "client", cwd=tmp_path)
    program = find_example("go", service)
    job_reader = GO_JOB_READER.replace("ID", service.client.run_job(LARGE_INTEGER_JOB)["id"])
    code = program.code.replace("}\n\nfunc check", job_reader + "}\n\nfunc check")
    (tmp_path / "main.go").write_text(code)
    run_go = partial(
        run_command, go, cwd=tmp_path, GOPROXY="off", GOTOOLCHAIN="local", CGO_ENABLED="0"
    )
    run_go("mod", "init", "example")
    run_go("mod", "edit", "-replace", "exemplar.local/client/exemplar=./client")
    run_go("mod", "tidy")
    lines = run_go("run", ".").splitlines()
    program.assert_output("\n".join(lines[:-3]))
    assert lines[-3:] == ["json.Number -9007199254740993", "float64 7", "float64 1e+20"]
