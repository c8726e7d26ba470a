"""What tests/bench and tests/argo share: a fresh control plane, a git daemon, lockstep and Argo CD."""
import contextlib
import http.client
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

SANDBOX = Path(__file__).resolve().parent / "sandbox"
REPO = "git://127.0.0.1:9418/repo"
Json = dict[str, Any]


def wait(condition: Callable[[], object], seconds: int = 400, pause: float = 0.002) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)


class NotFound(RuntimeError):
    pass


class Api:
    def __init__(self, folder: Path) -> None:
        self.tls = ssl.create_default_context(cafile=folder / "pki/ca.crt")
        self.auth = "Bearer " + re.findall(r'token: "(\w+)"', (folder / "kubeconfig").read_text())[0]
        self.port = int(os.environ["SANDBOX_PORT"])
        self.local = threading.local()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)

    def call(self, method: str, path: str, body: Json | None = None, kind: str = "application/json") -> Any:
        # The server closes a connection that is idle for long.
        if not hasattr(self.local, "link") or time.monotonic() - self.local.used > 30:
            self.local.link = self.connect()
        self.local.used = time.monotonic()
        self.local.link.request(method, path, body and json.dumps(body), {"Authorization": self.auth, "Content-Type": kind})
        reply = self.local.link.getresponse()
        text = reply.read()
        if reply.status >= 300:
            raise (NotFound if reply.status == 404 else RuntimeError)(f"{method} {path}: {text[:300]!r}")
        return json.loads(text)

    def find(self, path: str) -> Any:
        """The object, or an empty one while it does not exist."""
        try:
            return self.call("GET", path)
        except NotFound:
            return {}

    def merge(self, path: str, body: Json) -> Any:
        return self.call("PATCH", path, body, "application/merge-patch+json")


class Contender(ABC):
    def __init__(self, api: Api, work: Path) -> None:
        self.api, self.work = api, work
        self.processes: list[subprocess.Popen[bytes]] = []

    @abstractmethod
    def start(self, binary: str) -> None: ...

    @abstractmethod
    def add(self, name: str) -> None: ...

    @abstractmethod
    def add_tree(self, name: str) -> None:
        """Follows a folder of Applications."""

    @abstractmethod
    def add_set(self, name: str, stages: dict[str, str]) -> None:
        """Puts the folder into a namespace for each member. `stages` has each member's stage, and they go in order."""

    @abstractmethod
    def nudge_set(self, name: str, members: list[str]) -> None: ...

    @abstractmethod
    def set_settled(self, name: str) -> bool: ...

    @abstractmethod
    def nudge(self, name: str) -> None: ...

    @abstractmethod
    def nudge_tree(self, root: str, apps: list[str]) -> list[str]:
        """Tells it of a push as its webhook does, and returns the names that were refreshed."""

    @abstractmethod
    def settled(self, name: str, commit: str) -> bool: ...

    def spawn(self, name: str, *command: str, **env: str) -> None:
        log = open(self.work / f"{name}.log", "w")
        env = {**os.environ, "TMPDIR": str(self.work), "XDG_CACHE_HOME": str(self.work / "cache"), **env}
        self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=self.work))

    def mib(self, field: str = "VmHWM") -> int:
        """The peak of resident memory, or with VmRSS what it is now."""
        statuses = (Path(f"/proc/{p.pid}/status").read_text() for p in self.processes)
        return round(sum(int(re.findall(field + r":\s+(\d+)", s)[0]) for s in statuses) / 1024)

    def idle_cpu_percent(self, seconds: int) -> float:
        def ticks() -> int:
            stats = (Path(f"/proc/{p.pid}/stat").read_text().rpartition(")")[2].split() for p in self.processes)
            return sum(int(fields[11]) + int(fields[12]) for fields in stats)

        time.sleep(2)
        before = ticks()
        time.sleep(seconds)
        return 100 * (ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds

    def family_mib(self) -> float:
        """The proportional set size of its processes and all their descendants."""
        pids, kib = [str(process.pid) for process in self.processes], 0
        for pid in pids:
            with contextlib.suppress(OSError):  # It has just ended.
                kib += sum(map(int, re.findall(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)))
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with contextlib.suppress(OSError):
                        pids += Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
        return kib / 1024

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()


def set_of(stages: dict[str, str], spec: Json) -> Json:
    """What a GitSyncSet and an ApplicationSet have in common."""
    elements = [{"name": name, "stage": stage} for name, stage in stages.items()]
    metadata = {"name": "{{.name}}", "labels": {"stage": "{{.stage}}"}}
    return {"generators": [{"list": {"elements": elements}}], "template": {"metadata": metadata, "spec": spec}}


def selectors(stages: dict[str, str]) -> list[Json]:
    return [{"matchExpressions": [{"key": "stage", "operator": "In", "values": [it]}]} for it in sorted(set(stages.values()))]


class Lockstep(Contender):
    SYNCS = "/apis/lockstep.dev/v1alpha1/namespaces/default/gitsyncs"
    SETS = "/apis/lockstep.dev/v1alpha1/namespaces/default/gitsyncsets"

    def start(self, binary: str) -> None:
        subprocess.run([binary, "install", "--crds"], check=True, stdout=sys.stderr)
        self.spawn("lockstep", binary, "run")

    def create(self, name: str, **settings: str) -> None:
        spec = {"repo": REPO, "branch": "main", "path": name, **settings}
        body = {"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": name}, "spec": spec}
        self.api.call("POST", self.SYNCS, body)

    def add(self, name: str) -> None:
        self.create(name, targetNamespace="bench")

    def add_tree(self, name: str) -> None:
        self.create(name, layout="ArgoCD")

    def add_set(self, name: str, stages: dict[str, str]) -> None:
        spec = set_of(stages, {"repo": REPO, "branch": "main", "path": name, "targetNamespace": "{{.name}}"})
        spec["stages"] = [{"name": f"stage-{i}", "selector": it} for i, it in enumerate(selectors(stages))]
        self.api.call("POST", self.SETS, {"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSyncSet",
                                          "metadata": {"name": name}, "spec": spec})

    def nudge_set(self, name: str, members: list[str]) -> None:
        self.api.merge(f"{self.SETS}/{name}", {"metadata": {"annotations": {"lockstep.dev/refresh": str(time.time())}}})

    def set_settled(self, name: str) -> bool:
        return bool(self.api.find(f"{self.SETS}/{name}").get("status", {}).get("phase") == "Synced")

    def nudge_tree(self, root: str, apps: list[str]) -> list[str]:
        self.nudge(root)
        return [root]

    def nudge(self, name: str) -> None:
        self.api.merge(f"{self.SYNCS}/{name}", {"metadata": {"annotations": {"lockstep.dev/refresh": str(time.time())}}})

    def settled(self, name: str, commit: str) -> bool:
        return bool(self.api.find(f"{self.SYNCS}/{name}").get("status", {}).get("appliedCommit") == commit)


def argo_object(kind: str, name: str, spec: Json) -> Json:
    meta = {"name": name, "namespace": "default"}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": meta, "spec": spec}


def project(name: str) -> Json:
    return argo_object("AppProject", name, {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}],
                                            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}]})


def source(path: str, **settings: Any) -> Json:
    return {"repoURL": REPO, "targetRevision": "main", "path": path, **settings}


def application(name: str, namespace: str, *options: str, **spec: Any) -> Json:
    policy = {"automated": {"prune": True, "selfHeal": True}, "syncOptions": ["ApplyOutOfSyncOnly=true", *options]}
    destination = {"server": "https://kubernetes.default.svc", "namespace": namespace}
    return argo_object("Application", name, {"project": "default", "destination": destination, "syncPolicy": policy, **spec})


class Argo(Contender):
    GROUP = "/apis/argoproj.io/v1alpha1/namespaces/default"

    def start(self, binary: str) -> None:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind in ("Application", "AppProject", "ApplicationSet"):
            plural = kind.lower() + "s"
            subresources: Json = {"status": {}} if kind == "ApplicationSet" else {}
            self.api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
                "metadata": {"name": plural + ".argoproj.io"},
                "spec": {"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                         "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema,
                                       "subresources": subresources}]}})
        labels = {"app.kubernetes.io/part-of": "argocd"}
        core = "/api/v1/namespaces/default/"
        self.api.call("POST", core + "configmaps", {"metadata": {"name": "argocd-cm", "labels": labels}})
        self.api.call("POST", core + "secrets", {"metadata": {"name": "argocd-secret", "labels": labels},
                                                 "stringData": {"server.secretkey": "bench"}})
        time.sleep(2)
        self.create(project("default"))
        redis = ("--redis", "127.0.0.1:6379", "--loglevel", "warn")
        self.spawn("redis", "redis-server", "--bind", "127.0.0.1", "--save", "")
        self.spawn("repo-server", "argocd", *redis, "--address", "127.0.0.1", "--metrics-address", "127.0.0.1",
                   "--disable-tls", "--max-combined-directory-manifests-size", "1G",
                   ARGOCD_BINARY_NAME="argocd-repo-server", ARGOCD_GPG_ENABLED="false",
                   ARGOCD_PLUGINSOCKFILEPATH=str(self.work))
        self.spawn("controller", "argocd", *redis, "--repo-server", "127.0.0.1:8081", "--repo-server-plaintext",
                   "--namespace", "default", ARGOCD_BINARY_NAME="argocd-application-controller",
                   ARGOCD_FAKE_IN_CLUSTER="true", ARGOCD_GPG_ENABLED="false",
                   ARGOCD_K8S_CLIENT_QPS="5000", ARGOCD_K8S_CLIENT_BURST="10000")

    def create(self, item: Json) -> None:
        self.api.call("POST", f"{self.GROUP}/{item['kind'].lower()}s", item)

    def add(self, name: str) -> None:
        self.create(application(name, "bench", source=source(name)))

    def add_tree(self, name: str) -> None:
        self.create(application(name, "default", source=source(name)))

    def add_set(self, name: str, stages: dict[str, str]) -> None:
        self.spawn("sets", "argocd", "--loglevel", "warn", "--namespace", "default", "--enable-progressive-syncs",
                   "--argocd-repo-server", "127.0.0.1:8081", "--repo-server-plaintext", "--metrics-addr", "127.0.0.1:8090",
                   "--probe-addr", "127.0.0.1:8091", "--webhook-addr", "127.0.0.1:8092",
                   ARGOCD_BINARY_NAME="argocd-applicationset-controller",
                   ARGOCD_K8S_CLIENT_QPS="5000", ARGOCD_K8S_CLIENT_BURST="10000")
        spec = set_of(stages, application(name, "{{.name}}", source=source(name))["spec"])
        strategy = {"type": "RollingSync", "rollingSync": {"steps": selectors(stages)}}
        self.create(argo_object("ApplicationSet", name, {**spec, "goTemplate": True, "strategy": strategy}))

    def nudge_set(self, name: str, members: list[str]) -> None:
        for member in members:
            self.nudge(member)

    def set_settled(self, name: str) -> bool:
        members = self.api.find(f"{self.GROUP}/applicationsets/{name}").get("status", {}).get("applicationStatus", [])
        return {it["status"] for it in members} == {"Healthy"}

    def nudge_tree(self, root: str, apps: list[str]) -> list[str]:
        for name in [*apps, root]:
            self.nudge(name)
        return [*apps, root]

    def nudge(self, name: str) -> None:
        self.api.merge(f"{self.GROUP}/applications/{name}",
                       {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}})

    def settled(self, name: str, commit: str) -> bool:
        app = self.api.find(f"{self.GROUP}/applications/{name}")
        sync = app.get("status", {}).get("sync", {})
        revisions = sync.get("revisions") or [sync.get("revision")]
        return "operation" not in app and sync.get("status") == "Synced" and commit in revisions


def as_yaml(item: Json) -> str:
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in item.items())


class Repo:
    """Commits gather on a side branch; publish moves main in one step, as a push does."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir()
        self.git("init", "-q", "-b", "work")

    def git(self, *args: str, stdin: str | None = None) -> str:
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
        return subprocess.check_output(["git", "-C", self.path, *identity, *args], text=True, input=stdin).strip()

    def write(self, app: str, item: Json) -> None:
        self.put(f"{app}/{item['metadata']['name']}-{item['kind']}.yaml", item)

    def put(self, path: str, content: str | Json) -> None:
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_text(content if isinstance(content, str) else as_yaml(content))

    def commit(self) -> None:
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "change")

    def commit_many(self, path: str, contents: list[str]) -> None:
        """A commit for each content of one file."""
        head = "commit refs/heads/work\ncommitter bench <bench@example.com> 0 +0000\ndata 6\nchange\n"
        bases = ["from refs/heads/work^0\n"] + [""] * len(contents)
        commits = (f"{head}{base}M 644 inline {path}\ndata {len(text)}\n{text}\n" for base, text in zip(bases, contents))
        self.git("fast-import", "--quiet", stdin="".join(commits))
        self.git("reset", "-q", "--hard")

    def publish(self) -> str:
        commit = self.git("rev-parse", "HEAD")
        self.git("update-ref", "refs/heads/main", commit)
        return commit


def settle(contender: Contender, apps: list[str], commit: str) -> None:
    for app in apps:
        wait(lambda: contender.settled(app, commit), pause=0.05)


@contextlib.contextmanager
def inside_cluster() -> Iterator[tuple[Api, Repo, Path]]:
    """The API server, an empty repository served at REPO, and a folder to work in."""
    folder = Path(os.environ["SANDBOX_DIR"])
    work = folder.parent
    repo = Repo(work / "repo")
    daemon = subprocess.Popen([repo.git("--exec-path") + "/git-daemon", "--listen=127.0.0.1", "--export-all",
                               "--max-connections=0", f"--base-path={work}"], stdout=sys.stderr)
    try:
        yield Api(folder), repo, work
    finally:
        daemon.kill()


def run_on_fresh_cluster(port: int, *inside: str, capture: bool = True) -> bytes:
    """Runs this script again with `--inside`, on the network of a new control plane. Exits if that fails."""
    work = tempfile.mkdtemp(prefix=Path(sys.argv[0]).name + "-")
    env = {**os.environ, "SANDBOX_DIR": f"{work}/cluster", "SANDBOX_PORT": str(port)}
    try:
        subprocess.run([SANDBOX, "up", "--no-node"], env=env, check=True, stdout=subprocess.DEVNULL)
        run = subprocess.run([SANDBOX, "enter", sys.executable, *sys.argv, "--inside", *inside],
                             env=env, stdout=subprocess.PIPE if capture else None)
    finally:
        subprocess.run([SANDBOX, "down"], env=env)
    if run.returncode:
        sys.exit(f"{' '.join(inside) or 'it'} failed; the logs are in {work}")
    shutil.rmtree(work)
    return run.stdout
