/*
 * dnsd, with libunbound. Every reply that it builds must parse. Beside the steps of stage.h:
 *
 *	q SERVER BYTES		a datagram from the guest
 *	g ADDRESS PORT		a stream from the guest
 *	r FLAGS COUNTS RECORDS	the resolver's reply to the last query, after that one's question
 *	p QUERY " " REPLY	straight through the parsers, since libunbound mends what it passes
 */
#include <resolv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dnsd/answer.h"
#include "proto/dns.pb-c.h"
#include "tests/fuzz/stage.h"

WRAPS(sendmsg);

/* dnsd's own sendmsg is for libunbound, and passes no descriptors. */
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	return syscall(SYS_sendmsg, fd, message, flags);
}

static void send_query(struct reader rest)
{
	DnsDatagram datagram = DNS_DATAGRAM__INIT;
	struct addr server = fuzz_addr(&rest);

	datagram.server = addr_to_wire(&server);
	datagram.guest = sample_interface()->guest4;
	datagram.guest_port = 4000;
	ipc_send_payload(stage_channel(ROLE__NETD), &datagram.base, rest);
}

static void send_reply(struct reader rest)
{
	AUTO_BUF struct buf reply = { 0 };
	struct reader asked = stage_last_read();
	bool tcp = asked.len > 2 && reader_u16(&(struct reader){ asked.data, 2 }) == asked.len - 2;
	struct query query;

	reader_take(&asked, tcp ? 2 : 0);
	if (query_parse(asked, &query) || rest.len < 5)
		return;
	if (tcp)
		buf_add_uint(&reply, NS_HFIXEDSZ + query.asked_len + rest.len - 5, 2);
	buf_add_uint(&reply, query.id, 2);
	buf_add_uint(&reply, reader_u16(&rest), 2);
	buf_add_uint(&reply, 1, 2);
	for (int section = 0; section < 3; section++)
		buf_add_uint(&reply, reader_u8(&rest), 2);
	buf_add(&reply, query.asked, query.asked_len);
	buf_add(&reply, rest.data, rest.len);
	stage_write(buf_reader(&reply));
}

static void parse(struct reader rest)
{
	AUTO_BUF struct buf reply = { 0 }, addresses = { 0 };
	struct answer answer = { 0 };
	struct query query;
	ns_msg parsed;
	ns_rr record;

	if (query_parse(fuzz_word(&rest), &query) || !query.question.name.len)
		return;
	answer_parse(rest, &query.question, &answer);
	answer_addresses(&answer, &addresses);
	query_reply(&query, &answer, answer.ttl, query.udp_max, &reply);
	answer_free(&answer);
	EXPECT(reply.len <= query.udp_max);
	EXPECT(ns_initparse(reply.data, reply.len, &parsed) == 0);
	for (int i = 0; i < ns_msg_count(parsed, ns_s_an); i++)
		EXPECT(ns_parserr(&parsed, ns_s_an, i, &record) == 0);
}

static void step(uint8_t letter, struct reader rest)
{
	if (letter == 'q')
		send_query(rest);
	else if (letter == 'g')
		stage_guest_stream(&rest, "s");
	else if (letter == 'r')
		send_reply(rest);
	else if (letter == 'p')
		parse(rest);
}

static void judge_lookup(struct ipc *channel, const CheckLookup *lookup)
{
	static const LookupVerdict__Action actions[] = {
		LOOKUP_VERDICT__ACTION__RESOLVE, LOOKUP_VERDICT__ACTION__FORWARD,
		LOOKUP_VERDICT__ACTION__FIXED,	 LOOKUP_VERDICT__ACTION__RESOLVE,
		LOOKUP_VERDICT__ACTION__REFUSE,
	};
	LookupVerdict verdict = LOOKUP_VERDICT__INIT;

	verdict.ticket = lookup->ticket;
	if (*lookup->name)
		verdict.action = actions[stage_mood % COUNT(actions)];
	verdict.addresses = &sample_interface()->gateway4;
	verdict.n_addresses = 1;
	ipc_send(channel, &verdict.base);
}

static void hear(struct ipc_message *message)
{
	AnswerVerdict verdict = ANSWER_VERDICT__INIT;
	const Dial *dial = message->body;

	if (HEARD(message, check_lookup__descriptor)) {
		judge_lookup(message->channel, message->body);
	} else if (HEARD(message, report_answer__descriptor)) {
		verdict.ticket = ((const ReportAnswer *)message->body)->ticket;
		verdict.allowed = stage_mood != 3;
		ipc_send(message->channel, &verdict.base);
	} else if (HEARD(message, dial__descriptor)) {
		stage_grant(message->channel, 0, dial->protocol);
		ipc_drain(message->channel, 0);
	}
}

static void begin(void)
{
	static bool begun;
	Endpoint resolver = ENDPOINT__INIT;
	DnsdConfig config = DNSD_CONFIG__INIT;

	resolver.address = sample_interface()->gateway4;
	resolver.port = NS_DEFAULTPORT;
	config.resolvers = (Endpoint *[]){ &resolver, &resolver };
	config.n_resolvers = 2;
	config.timeout_ms = 5000;
	config.ipv4 = config.ipv6 = true;
	stage_send(stage_channel(ROLE__POLICYD), &config.base, begun ? "" : "s");
	stage_link(ROLE__NETD);
	begun = true;
}

const struct play play = { .begin = begin, .step = step, .hear = hear };
