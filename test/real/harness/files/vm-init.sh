#!/bin/busybox sh
# The init of the virtual machine. It runs first from the initrd, to load the drivers, and then from the disk.
export PATH=/opt/bin:/bin
/bin/busybox --install -s /bin
if [ -d /modules ]; then
	for module in /modules/*; do insmod "$module"; done
	mkdir -p /dev /disk
	mount -t devtmpfs dev /dev
	until [ -e /dev/vda ]; do sleep 0.2; done
	mount -t ext4 /dev/vda /disk
	exec switch_root /disk /init
fi
mkdir -p /proc /sys /dev /run /tmp /var/log
ln -s ../run /var/run
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs run /run
# systemd mounts it with this option, under which a container may not write the files of its own root cgroup.
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount --make-rshared /
hostname {{.Name}}
ip link set lo up
ip link set eth0 up
ip address add {{.Address}}/24 dev eth0
ip route add 10.96.0.1/32 via {{.Master}}
containerd >/var/log/containerd.log 2>&1 &
for image in /images/*; do
	until ctr --namespace=k8s.io images import "$image"; do sleep 1; done
done
exec kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubelet.conf
