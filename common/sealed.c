#include "common/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/util.h"

#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

int sealed_create(const char *label, struct reader content)
{
	AUTO_FD int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;
	while (content.len) {
		ssize_t written = write(fd, content.data, content.len);

		if (written < 0)
			return -errno;
		reader_take(&content, written);
	}
	return fcntl(fd, F_ADD_SEALS, SEALS) ? -errno : fd_move(&fd);
}

int sealed_pack(const ProtobufCMessage *message)
{
	size_t len = protobuf_c_message_get_packed_size(message);
	AUTO(free) uint8_t *packed = xmalloc(len);

	protobuf_c_message_pack(message, packed);
	int fd = sealed_create(message->descriptor->name, reader_of(packed, len));
	explicit_bzero(packed, len);
	return fd;
}

int sealed_map(int fd, size_t max, struct reader *out)
{
	off_t len = lseek(fd, 0, SEEK_END);

	*out = reader_of("", 0);
	if (len <= 0)
		return len ? -errno : 0;
	if ((uint64_t)len > max)
		return -EFBIG;
	const void *data = mmap(NULL, len, PROT_READ, MAP_PRIVATE, fd, 0);
	if (data == MAP_FAILED)
		return -errno;
	*out = reader_of(data, len);
	return 0;
}

void sealed_unmap(struct reader *mapped)
{
	if (mapped->len)
		munmap((void *)mapped->data, mapped->len);
	*mapped = reader_of("", 0);
}

bool sealed_equal(int a, int b)
{
	struct reader first = { 0 };
	struct reader second = { 0 };
	bool equal = !sealed_map(a, SIZE_MAX, &first) && !sealed_map(b, SIZE_MAX, &second) &&
		     first.len == second.len && memcmp(first.data, second.data, first.len) == 0;

	sealed_unmap(&first);
	sealed_unmap(&second);
	return equal;
}

bool sealed_is_sealed(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);

	return seals >= 0 && (seals & SEALS) == SEALS;
}
