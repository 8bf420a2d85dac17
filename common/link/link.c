/*
 * Makes taps in other network namespaces. The monitor calls this with root's rights for an
 * ordinary user, so every field of a request is checked, and no interface but a tap is touched.
 */
#include "common/link/link.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/link/netlink.h"
#include "common/util.h"

#define TUN_DEVICE "/dev/net/tun"
#define LOOPBACK_INDEX 1
#define IPV6_PREFIX 64
#define WORKER_STACK_SIZE (256 * 1024)

/* Shared with the child that enters the namespace, as are all descriptors. */
struct job {
	int (*work)(struct job *job);
	const struct link_request *request;
	struct link_result *result;
	int netlink;
	int outcome;
};

static int explain(struct job *job, int err, const char *text)
{
	snprintf(job->result->error, sizeof(job->result->error), "%s", text);
	return err;
}

static int fail(struct job *job, int err, const char *step)
{
	snprintf(job->result->error, sizeof(job->result->error), "cannot %s: %s", step,
		 strerror(-err));
	return err;
}

static int enable_offloads(int tap)
{
	int header_size = sizeof(struct virtio_net_hdr);

	if (ioctl(tap, TUNSETVNETHDRSZ, &header_size) ||
	    ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6))
		return -errno;
	return 0;
}

/* The kernel fills in a %d in `name`. */
static int make_tap(struct job *job, const char *name, int *index)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL };
	AUTO_FD int tap = open(TUN_DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC);

	if (tap < 0 && errno == EACCES)
		return explain(job, -EACCES,
			       "this user may not open " TUN_DEVICE "; its usual mode is 0666");
	if (tap < 0)
		return fail(job, -errno, "open " TUN_DEVICE " (of the tun module)");
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(tap, TUNSETIFF, &request))
		return fail(job, -errno, "make a tap");
	*index = if_nametoindex(request.ifr_name);
	int err = enable_offloads(tap) ?: netlink_link_quiet(job->netlink, *index);
	return err ? fail(job, err, "set up the tap") : fd_move(&tap);
}

static int configure_family(struct job *job, int index, ProtobufCBinaryData guest_wire,
			    ProtobufCBinaryData gateway_wire, unsigned prefix)
{
	const uint8_t *gateway_mac = job->request->interface->gateway_mac.data;
	struct addr guest;
	struct addr gateway;

	if (!guest_wire.len)
		return 0;
	int err = addr_from_wire(guest_wire, &guest) ?: addr_from_wire(gateway_wire, &gateway);
	if (!err)
		err = netlink_add_address(job->netlink, index, &guest, prefix);
	if (!err)
		err = netlink_add_neighbour(job->netlink, index, &gateway, gateway_mac);
	if (err)
		return fail(job, err, "give the interface its address");
	err = netlink_add_default_route(job->netlink, index, &gateway);
	if (err == -EEXIST)
		return explain(job, err,
			       "the namespace has a default route, and so another way out");
	return err ? fail(job, err, "add the default route") : 0;
}

static int make_interface(struct job *job)
{
	const Interface *interface = job->request->interface;
	int index = 0;
	AUTO_FD int tap = make_tap(job, "eth%d", &index);

	if (tap < 0)
		return tap;
	int err = netlink_link_up(job->netlink, index, interface->mtu, interface->mac.data);
	if (!err)
		err = netlink_link_up(job->netlink, LOOPBACK_INDEX, 0, NULL);
	if (err)
		return fail(job, err, "bring the interface up");
	err = configure_family(job, index, interface->guest4, interface->gateway4,
			       interface->prefix4);
	if (!err)
		err = configure_family(job, index, interface->guest6, interface->gateway6,
				       IPV6_PREFIX);
	return err ?: fd_move(&tap);
}

static bool is_tap(struct job *job, const char *name)
{
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (void *)&driver };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return ioctl(job->netlink, SIOCETHTOOL, &request) == 0 &&
	       strcmp(driver.driver, "tun") == 0 && strcmp(driver.bus_info, "tap") == 0;
}

/*
 * A bridge would also hand the guest's frames to the namespace's own stack, and so to whatever
 * that can reach. The VMM's tap is down for as long as it has no redirection.
 */
static int join_taps(struct job *job, int ours, int theirs)
{
	unsigned mtu = job->request->interface->mtu;
	int netlink = job->netlink;
	int err = netlink_link_down(netlink, theirs) ?: netlink_link_quiet(netlink, theirs);

	if (!err)
		err = netlink_redirect(netlink, ours, theirs)
			      ?: netlink_redirect(netlink, theirs, ours);
	if (!err)
		err = netlink_link_up(netlink, ours, mtu, NULL)
			      ?: netlink_link_up(netlink, theirs, mtu, NULL);
	return err ? fail(job, err, "join the taps (with sch_ingress, cls_u32 and act_mirred)") : 0;
}

/* Named after the VMM's tap, so that a second sandbox cannot have the same one. */
static int make_partner(struct job *job, int theirs)
{
	char name[IFNAMSIZ];
	int ours = 0;

	snprintf(name, sizeof(name), "postern%x", (unsigned)theirs);
	if (if_nametoindex(name))
		return explain(job, -EBUSY, "another sandbox has that tap");
	AUTO_FD int tap = make_tap(job, name, &ours);
	return tap < 0 ? tap : join_taps(job, ours, theirs) ?: fd_move(&tap);
}

static int make_vmm_link(struct job *job)
{
	const struct link_request *request = job->request;
	int index = if_nametoindex(request->vmm_tap);

	if (index && !is_tap(job, request->vmm_tap))
		return explain(job, -EEXIST, "an interface of that name exists, and is no tap");
	if (index)
		return make_partner(job, index);
	AUTO_FD int theirs = make_tap(job, request->vmm_tap, &index);
	if (theirs < 0)
		return theirs;
	AUTO_FD int ours = make_partner(job, index);
	if (ours < 0)
		return ours;
	/* Offloads are for the VMM to ask for: one that reads no header could not take them. */
	uid_t owner = request->vmm_uid == LINK_OWN_UID ? geteuid() : request->vmm_uid;
	if (ioctl(theirs, TUNSETOFFLOAD, 0) || ioctl(theirs, TUNSETOWNER, owner) ||
	    ioctl(theirs, TUNSETPERSIST, 1))
		return fail(job, -errno, "leave the tap to the VMM");
	job->result->made_vmm_tap = true;
	return fd_move(&ours);
}

static int remove_vmm_tap(struct job *job)
{
	return netlink_link_remove(job->netlink, if_nametoindex(job->request->vmm_tap));
}

/* An ordinary user has the right only from inside the user namespace that owns `netns`. */
static int enter_namespace(int netns)
{
	if (setns(netns, CLONE_NEWNET) == 0)
		return 0;
	AUTO_FD int owner = ioctl(netns, NS_GET_USERNS);
	if (owner < 0 || setns(owner, CLONE_NEWUSER) || setns(netns, CLONE_NEWNET))
		return -EPERM;
	return 0;
}

static int work_inside(struct job *job)
{
	if (ioctl(job->request->netns, NS_GET_NSTYPE) != CLONE_NEWNET)
		return explain(job, -EINVAL, "not a network namespace");
	int err = enter_namespace(job->request->netns);
	if (err)
		return fail(job, err, "enter the namespace");
	AUTO_FD int netlink = netlink_open();
	job->netlink = netlink;
	return netlink < 0 ? fail(job, netlink, "open a netlink socket") : job->work(job);
}

static int worker_main(void *arg)
{
	struct job *job = arg;

	job->outcome = work_inside(job);
	return 0;
}

/* Nobody comes back from a user namespace, hence the child. */
static int run_job(struct job *job)
{
	AUTO(free) char *stack = xmalloc(WORKER_STACK_SIZE);

	job->outcome = explain(job, -EINTR, "interrupted");
	pid_t worker = clone(worker_main, stack + WORKER_STACK_SIZE,
			     CLONE_VM | CLONE_VFORK | CLONE_FILES, job);
	if (worker < 0)
		return fail(job, -errno, "start a process");
	TEMP_FAILURE_RETRY(waitpid(worker, NULL, __WALL));
	return job->outcome;
}

static bool is_own_namespace(int netns)
{
	struct stat own;
	struct stat given;

	return stat("/proc/self/ns/net", &own) == 0 && fstat(netns, &given) == 0 &&
	       own.st_dev == given.st_dev && own.st_ino == given.st_ino;
}

int link_open(const struct link_request *request, struct link_result *result)
{
	const Interface *interface = request->interface;
	const char *vmm_tap = request->vmm_tap ?: "";
	struct job job = { .work = *vmm_tap ? make_vmm_link : make_interface,
			   .request = request,
			   .result = result };

	result->made_vmm_tap = false;
	if (!interface || interface->mac.len != ETHER_ADDR_LEN ||
	    interface->gateway_mac.len != ETHER_ADDR_LEN)
		return explain(&job, -EINVAL, "the interface has no MAC address");
	if (strlen(vmm_tap) >= IFNAMSIZ || strpbrk(vmm_tap, "%/: "))
		return explain(
			&job, -EINVAL,
			"a tap's name has at most 15 characters, and no blank or any of %/:");
	if (!*vmm_tap && is_own_namespace(request->netns))
		return explain(&job, -EINVAL, "that is the host's own network namespace");
	return run_job(&job);
}

int link_remove_vmm_tap(const struct link_request *request)
{
	struct link_result result;

	return run_job(
		&(struct job){ .work = remove_vmm_tap, .request = request, .result = &result });
}

static int socket_option(int fd, int name)
{
	int value;

	return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) }) ? -1 : value;
}

/* Only a Unix socket will do: any other would be a network address that policyd did not choose. */
static int identify_socket(int fd, Attach__Framing *framing, bool *listening)
{
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);
	int type = socket_option(fd, SO_TYPE);

	if (socket_option(fd, SO_DOMAIN) != AF_UNIX)
		return -EINVAL;
	*framing = type == SOCK_STREAM ? ATTACH__FRAMING__STREAM : ATTACH__FRAMING__DATAGRAM;
	*listening = getpeername(fd, (struct sockaddr *)&address, &len) != 0;
	if (!*listening)
		return 0;
	if (type == SOCK_STREAM)
		return socket_option(fd, SO_ACCEPTCONN) == 1 ? 0 : -EINVAL;
	bool bound = getsockname(fd, (struct sockaddr *)&address, &len) == 0 &&
		     len > sizeof(sa_family_t);
	return type == SOCK_DGRAM && bound ? 0 : -EINVAL;
}

int link_identify(int fd, Attach__Framing *framing, bool *listening)
{
	struct ifreq tap = { 0 };

	if (socket_option(fd, SO_TYPE) >= 0)
		return identify_socket(fd, framing, listening);
	if (ioctl(fd, TUNGETIFF, &tap) || !(tap.ifr_flags & IFF_TAP))
		return -EINVAL;
	*listening = false;
	*framing = tap.ifr_flags & IFF_VNET_HDR ? ATTACH__FRAMING__TAP : ATTACH__FRAMING__PLAIN_TAP;
	return *framing == ATTACH__FRAMING__TAP && enable_offloads(fd) ? -EINVAL : 0;
}
