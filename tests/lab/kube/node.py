"""One real Kubernetes node, control plane included, in a sandbox with no route out."""

import json
import shlex
from pathlib import Path

from tests.support import until

from .. import cgroups, packages
from ..sandbox import SYSTEM_PATH, Sandbox

VERSION = "1.34.3"
ADDRESS = "10.77.0.1"
MIRROR = f"{ADDRESS}:5000"
PAUSE_IMAGE = "pause:lab"
SERVICES = "10.96.0.0/12"
PODS = "10.244.0.0/16"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"

# The kubelet would write these for the whole machine. It reads files that only the lab sees.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def install() -> Path:
    """Install the node's programs, and return the folder that holds Kubernetes' own."""
    packages.apt("containerd", "runc", "iptables", "conntrack", "containernetworking-plugins")
    parts = [f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")]
    return packages.conda("kubernetes", *parts, "etcd", "coredns") / "bin"


def _flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


class Node:
    def __init__(self, sandbox: Sandbox):
        self.sandbox = sandbox
        self.programs = install()
        self.folder = sandbox.folder / "node"
        self.folder.mkdir()
        self.pki = self.folder / "pki"
        self.kubeconfig = self.folder / "super-admin.conf"
        self._env = {
            "PATH": f"{self.programs}:{SYSTEM_PATH}",
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.kubeconfig),
        }
        self._isolate()

    def start(self) -> None:
        self._make_certificates()
        self._start_api_server()
        self._start_containerd()
        until(lambda: self.answers("get", "--raw", "/readyz"), 120, what="the API server", interval=0.5)
        # The API server reads logs from the kubelet as a member of this group.
        admins = ["--clusterrole=cluster-admin", "--group=kubeadm:cluster-admins"]
        self.kubectl("create", "clusterrolebinding", "lab-admins", *admins)
        self._start_controllers()
        self._start_kubelet()
        self._start_service_network()
        ready = ["wait", "--for=condition=Ready", f"node/{self.sandbox.name}", "--timeout=5s"]
        until(lambda: self.answers(*ready), 120, what="the node", interval=0.5)
        until(lambda: self.answers("get", "sa", "default"), 120, what="the service account", interval=0.5)

    def kubectl(self, *words, **options) -> str:
        return self.sandbox.run(["kubectl", *words], env=self._env, **options)

    def answers(self, *words) -> bool:
        return self.sandbox.succeeds(["kubectl", *words], env=self._env)

    def apply(self, *objects) -> None:
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "-f", "-", input=text)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def pulled_images(self) -> list[str]:
        names = self.sandbox.run(["ctr", "--namespace=k8s.io", "images", "list", "--quiet"])
        return [name for name in names.split() if not name.startswith("sha256:")]

    def _write(self, name, content) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _spawn(self, program, *words):
        self.sandbox.spawn(program, [program, *words], env=self._env)

    def _isolate(self):
        commands = [
            ["umount", "--lazy", "/sys"],
            ["mount", "-t", "sysfs", "sysfs", "/sys"],
            ["mount", "-o", "remount,bind,ro", "/sys"],
            *cgroups.mount_commands(),
            ["mount", "-t", "tmpfs", "run", "/run"],
        ]
        for inside in ("/var/lib", "/var/log"):
            (own := self.folder / inside.replace("/", "-").lstrip("-")).mkdir()
            commands.append(["mount", "--bind", own, inside])
        for shared in ("/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"):
            commands.append(["mount", "--bind", "-o", "ro", shared, shared])
        files = {f"/proc/sys/{name}": f"{value}\n" for name, value in KERNEL_SETTINGS.items()}
        files["/etc/hosts"] = f"127.0.0.1 localhost\n{ADDRESS} {self.sandbox.name}\n"
        files["/etc/resolv.conf"] = f"nameserver {ADDRESS}\n"
        for inside, text in files.items():
            commands.append(["mount", "--bind", self._write(f"masks{inside}", text), inside])
        commands += [
            ["mount", "--make-rshared", "/"],
            ["ip", "link", "add", "lab0", "type", "veth", "peer", "name", "lab1"],
            ["ip", "address", "add", f"{ADDRESS}/24", "dev", "lab0"],
            ["ip", "link", "set", "lab0", "up"],
            ["ip", "link", "set", "lab1", "up"],
            ["ip", "route", "add", SERVICES, "dev", "lab0", "src", ADDRESS],
            ["sysctl", "-qw", "net.ipv4.ip_forward=1", "net.bridge.bridge-nf-call-iptables=1"],
        ]
        script = "\n".join(shlex.join(map(str, command)) for command in commands)
        self.sandbox.run(["sh", "-ec", script])

    def _make_certificates(self):
        api = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
        documents = [
            {
                **api,
                "kind": "InitConfiguration",
                "localAPIEndpoint": {"advertiseAddress": ADDRESS},
                "nodeRegistration": {
                    "name": self.sandbox.name,
                    "criSocket": f"unix://{CONTAINERD_SOCKET}",
                },
            },
            {
                **api,
                "kind": "ClusterConfiguration",
                "kubernetesVersion": f"v{VERSION}",
                "certificatesDir": str(self.pki),
                "encryptionAlgorithm": "ECDSA-P256",
                "networking": {"serviceSubnet": SERVICES, "podSubnet": PODS},
            },
        ]
        config = self._write("kubeadm.yaml", "\n---\n".join(map(json.dumps, documents)))
        for phase, *more in (["certs"], ["kubeconfig", f"--kubeconfig-dir={self.folder}"]):
            command = ["kubeadm", "init", "phase", phase, "all", f"--config={config}", *more]
            self.sandbox.run(command, env=self._env)

    def _start_api_server(self):
        etcd = "http://127.0.0.1:2379"
        self._spawn(
            "etcd",
            *_flags(data_dir="/run/etcd", listen_client_urls=etcd, advertise_client_urls=etcd),
        )
        self._spawn(
            "kube-apiserver",
            *_flags(
                etcd_servers=etcd,
                advertise_address=ADDRESS,
                service_cluster_ip_range=SERVICES,
                authorization_mode="Node,RBAC",
                enable_admission_plugins="NodeRestriction",
                client_ca_file=self.pki / "ca.crt",
                tls_cert_file=self.pki / "apiserver.crt",
                tls_private_key_file=self.pki / "apiserver.key",
                kubelet_client_certificate=self.pki / "apiserver-kubelet-client.crt",
                kubelet_client_key=self.pki / "apiserver-kubelet-client.key",
                kubelet_preferred_address_types="InternalIP",
                service_account_issuer="https://kubernetes.default.svc.cluster.local",
                service_account_key_file=self.pki / "sa.pub",
                service_account_signing_key_file=self.pki / "sa.key",
            ),
        )

    def _start_containerd(self):
        routes = [{"dst": network} for network in (PODS, SERVICES, f"{ADDRESS}/32")]
        addresses = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": routes}
        bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        self._write("cni/lab.conflist", {"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]})
        # No other registry is redirected here, so an image that missed the mirror is never pulled.
        self._write(
            f"registries/{MIRROR}/hosts.toml",
            f'server = "http://{MIRROR}"\n[host."http://{MIRROR}"]\n',
        )
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        unused = [f"snapshotter.v1.{kind}" for kind in ("aufs", "btrfs", "devmapper", "zfs")]
        disabled = [f"io.containerd.{plugin}" for plugin in ("internal.v1.opt", *unused)]
        settings = [
            "version = 2",
            f"disabled_plugins = {json.dumps(disabled)}",
            f"[{cri}]",
            f'sandbox_image = "{MIRROR}/{PAUSE_IMAGE}"',
            "restrict_oom_score_adj = true",
            'cni.bin_dir = "/usr/lib/cni"',
            f'cni.conf_dir = "{self.folder}/cni"',
            f'registry.config_path = "{self.folder}/registries"',
        ]
        self._spawn("containerd", "--config", self._write("containerd.toml", "\n".join(settings)))

    def _start_controllers(self):
        self._spawn(
            "kube-controller-manager",
            *_flags(
                kubeconfig=self.folder / "controller-manager.conf",
                leader_elect="false",
                secure_port=0,
                use_service_account_credentials="true",
                service_account_private_key_file=self.pki / "sa.key",
                root_ca_file=self.pki / "ca.crt",
                flex_volume_plugin_dir=self.folder / "flex",
            ),
        )
        scheduler = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.folder / "scheduler.conf")},
            "leaderElection": {"leaderElect": False},
            # The second profile stands in for Volcano's scheduler. It places pods one by one.
            "profiles": [{"schedulerName": "default-scheduler"}, {"schedulerName": "volcano"}],
        }
        config = self._write("scheduler.json", scheduler)
        self._spawn("kube-scheduler", *_flags(config=config, secure_port=0))

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(self.pki / "ca.crt")}},
            "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": str(self.folder / "flex"),
            "serializeImagePulls": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1Gi"},
            # A controller cannot start until the certificate that it wrote reaches its own pod.
            "syncFrequency": "5s",
        }
        self._spawn(
            "kubelet",
            *_flags(
                config=self._write("kubelet.json", settings),
                kubeconfig=self.folder / "kubelet.conf",
                node_ip=ADDRESS,
            ),
        )

    def _start_service_network(self):
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig)},
            "clusterCIDR": PODS,
            "mode": "iptables",
            "iptables": {"localhostNodePorts": False},
            "oomScoreAdj": 0,
            # Zeros leave the machine's own connection tracking as it is.
            "conntrack": {
                "maxPerCore": 0,
                "min": 0,
                "tcpEstablishedTimeout": "0s",
                "tcpCloseWaitTimeout": "0s",
            },
        }
        self._spawn("kube-proxy", *_flags(config=self._write("proxy.json", proxy)))
        zone = [
            ".:53 {",
            f"bind {ADDRESS}",
            "kubernetes cluster.local in-addr.arpa ip6.arpa {",
            f"kubeconfig {self.kubeconfig} kubernetes-super-admin@kubernetes",
            "ttl 2",
            "}",
            "}",
        ]
        self._spawn("coredns", "-conf", self._write("Corefile", "\n".join(zone)))
