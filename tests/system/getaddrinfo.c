/* Prints each address of a name. The tests build it against musl. */
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	char text[64];

	if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &found))
		return 1;
	for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
		if (!getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof(text), NULL, 0,
				 NI_NUMERICHOST))
			puts(text);
	freeaddrinfo(found);
	return 0;
}
