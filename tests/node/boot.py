"""Starts a cluster of one real node: containerd, a kubelet, the control plane, kube-proxy and CoreDNS."""

from pathlib import Path

import yaml

NAME = "real"
ADDRESS = "10.200.0.1"
"""It exists only in the node's own network namespace."""

MAX_PODS = 14
"""Few enough for a test to use them all."""

_SERVICES, _PODS = "10.96.0.0/16", "10.244.0.0/24"
_RUNTIME = "unix:///run/containerd/containerd.sock"
_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")


def boot(inside, folder, tools):
    """Returns once every daemon has been started, which is before the node is ready."""
    for name, text in _files(folder, tools).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for command in (*_mounts(), *_network(), *_certificates(folder)):
        inside.run(*command.split())
    for name, command in _daemons().items():
        inside.start(name, *command.split())


def _mounts():
    yield "mkdir lib log"
    yield "mount --make-rshared /"  # unshare has already cut the link to the host's mounts.
    yield "mount -t tmpfs tmpfs /run"
    yield "mount --bind lib /var/lib"
    yield "mount --bind log /var/log"
    yield "mount -t sysfs sysfs /sys"
    # The kubelet must be able to read the cgroups. The namespaces' root cannot write to them.
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        yield "mount -t cgroup2 cgroup2 /sys/fs/cgroup"
        return
    yield "mount -t tmpfs tmpfs /sys/fs/cgroup"
    for controller in _CONTROLLERS:
        yield f"mount --mkdir -t cgroup -o {controller} cgroup /sys/fs/cgroup/{controller}"


def _network():
    yield f"hostname {NAME}"
    yield "ip link add node0 type veth peer node1"  # Not every kernel has dummy interfaces.
    for link in ("lo", "node0", "node1"):
        yield f"ip link set {link} up"
    yield f"ip address add {ADDRESS}/24 dev node0"
    yield f"ip route add {_SERVICES} dev node0"


def _certificates(folder):
    yield "kubeadm init phase certs all --config kubeadm.yaml"
    yield f"kubeadm init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir {folder}"


def _daemons():
    return {
        "containerd": "containerd --config containerd.toml",
        "etcd": "etcd --data-dir etcd",
        "kube-apiserver": f"""kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS}
            --service-cluster-ip-range {_SERVICES} --authorization-mode Node,RBAC
            --enable-admission-plugins NodeRestriction --client-ca-file pki/ca.crt
            --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key
            --kubelet-client-certificate pki/apiserver-kubelet-client.crt
            --kubelet-client-key pki/apiserver-kubelet-client.key --kubelet-preferred-address-types InternalIP
            --service-account-issuer https://kubernetes.default.svc.cluster.local
            --service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key""",
    }


def join(inside):
    """Starts the daemons that need an API server that answers."""
    role = "--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client"
    inside.run("kubectl", "create", "clusterrolebinding", "kubelet-api", *role)
    for command in (
        """kube-controller-manager --kubeconfig controller-manager.conf --leader-elect=false
            --use-service-account-credentials --root-ca-file pki/ca.crt --service-account-private-key-file pki/sa.key
            --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins""",
        "kube-scheduler --kubeconfig scheduler.conf --leader-elect=false",
        # With these three at 0, it sets no sysctl of conntrack.
        f"""kube-proxy --kubeconfig super-admin.conf --cluster-cidr {_PODS} --feature-gates KubeletInUserNamespace=true
            --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0""",
        "coredns -conf Corefile",
        f"kubelet --config kubelet.yaml --kubeconfig kubelet.conf --node-ip {ADDRESS} -v 2",
    ):
        inside.start(command.split()[0], *command.split())


def _files(folder, tools):
    kubeadm = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    first = {"localAPIEndpoint": {"advertiseAddress": ADDRESS}, "nodeRegistration": {"criSocket": _RUNTIME}}
    cluster = {
        "kubernetesVersion": "v1.34.3",
        "certificatesDir": f"{folder}/pki",
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": {"serviceSubnet": _SERVICES},
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": True},
        "authentication": {"x509": {"clientCAFile": f"{folder}/pki/ca.crt"}},
        "containerRuntimeEndpoint": _RUNTIME,
        "maxPods": MAX_PODS,
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%"},
        "failSwapOn": False,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
    }
    return {
        "kubeadm.yaml": yaml.safe_dump_all(
            [kubeadm | {"kind": "InitConfiguration"} | first, kubeadm | {"kind": "ClusterConfiguration"} | cluster]
        ),
        "kubelet.yaml": yaml.safe_dump(kubelet),
        "cni/pods.conflist": f"""{{"cniVersion": "1.0.0", "name": "pods", "plugins": [{{"type": "ptp",
            "ipam": {{"type": "host-local", "subnet": "{_PODS}", "routes": [{{"dst": "0.0.0.0/0"}}]}}}}]}}""",
        "containerd.toml": f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "pause:1"
            disable_cgroup = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            cni = {{bin_dir = "{tools}/usr/lib/cni", conf_dir = "{folder}/cni"}}
            """,
        "Corefile": f"""
            . {{
              bind {ADDRESS}
              errors
              kubernetes cluster.local {{
                kubeconfig {folder}/super-admin.conf kubernetes-super-admin@kubernetes
              }}
            }}
            """,
    }
