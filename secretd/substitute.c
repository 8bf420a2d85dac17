/*
 * The only place where a value joins a request. Distrusts the request and tlsd: a secret goes by
 * the route's name, and only once this process has seen that name's certificate and pin.
 */
#include "secretd/substitute.h"

#define MARKER "${SECRET}"

enum scope {
	SCOPE_HEADER,
	SCOPE_BASIC,
	SCOPE_QUERY,
	SCOPE_BODY,
};

/* One text that is being rewritten. */
struct rewrite {
	struct substitution *s;
	enum scope scope;
	struct reader header; /* its name, for SCOPE_HEADER */
	enum escape escape;
	enum body_treatment treatment;
	struct buf *out;
	size_t len, max;
	bool changed;
};

#define REFUSAL(name, status_, code_, reason_)                                                     \
	static const struct http_failure name = { .status = (status_),                             \
						  .code = (code_),                                 \
						  .reason = (reason_) }

REFUSAL(unverified, 403, "secret_refused",
	"a secret is due, but the origin's certificate is not verified");
REFUSAL(unpinned, 403, "secret_refused",
	"a secret is due, but the guest did not resolve this name to this address");
REFUSAL(no_value, 502, "secret_missing", "a secret is due, but it has no usable value");
REFUSAL(unfit, 502, "secret_unfit", "a secret's value holds a byte that no header can carry");
REFUSAL(head_too_large, 431, "head_too_large", "with its secrets the head exceeds 256 KiB");
REFUSAL(body_too_large, 403, "secret_refused",
	"a secret is due in a body whose declared length exceeds 16 MiB");

static bool covers_header(const Secret *secret, struct reader name)
{
	for (size_t i = 0; i < secret->n_header_names; i++)
		if (http_text_is(name, secret->header_names[i]))
			return true;
	return secret->headers && !secret->n_header_names;
}

static bool is_due(const struct substitution *s, const Secret *secret, enum scope scope,
		   struct reader header)
{
	if (!secret || (secret->require_tls_identity && !s->exchange->route.tls))
		return false;
	if (scope == SCOPE_HEADER)
		return covers_header(secret, header);
	if (scope == SCOPE_BASIC)
		return secret->basic_auth;
	return scope == SCOPE_QUERY ? secret->query_params : secret->body;
}

static const struct loan *loan_for(const struct rewrite *r, const struct placeholder *placeholder)
{
	size_t count;
	const struct loan *loans = lease_loans(r->s->lease, &count);

	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < placeholder->n_secrets; j++)
			if (loans[i].secret == placeholder->secrets[j] &&
			    is_due(r->s, loans[i].secret, r->scope, r->header))
				return &loans[i];
	return NULL;
}

static void fail(struct substitution *s, const struct http_failure *failure)
{
	s->failure = s->failure ?: failure;
}

/* The value; or nothing, and the attempt has failed. */
static struct reader draw(struct substitution *s, const struct key *key, bool needs_identity,
			  enum escape escape)
{
	const struct http_route *route = &s->exchange->route;

	if (needs_identity && !s->assurance.verified)
		fail(s, &unverified);
	/* An address needs no pin, but then only its certificate can vouch for it. */
	if (route->name.len ? !s->assurance.pinned : !s->assurance.verified)
		fail(s, &unpinned);
	if (!key)
		fail(s, &no_value);
	if (s->failure || !key)
		return HTTP_TEXT("");
	s->lease->spent = true;
	http_exchange_used_secret(s->exchange, key->name);
	return key->value[escape]->text;
}

static void visit(void *arg, struct reader text, const struct placeholder *placeholder)
{
	struct rewrite *r = arg;
	const struct loan *loan = placeholder ? loan_for(r, placeholder) : NULL;

	if (loan) {
		if (r->treatment == BODY_REFUSE)
			fail(r->s, &body_too_large);
		text = draw(r->s, loan->key, loan->secret->require_tls_identity, r->escape);
		r->changed = true;
	}
	r->len += text.len;
	if (r->len > r->max)
		fail(r->s, &head_too_large);
	if (!r->s->failure && r->treatment != BODY_MEASURE)
		buf_add(r->out, text.data, text.len);
}

/* Appends `text` to `out` with its values in. Returns whether there were any. */
static bool rewrite_text(struct substitution *s, enum scope scope, struct reader header,
			 struct reader text, struct buf *out)
{
	const struct placeholders *set = s->lease->now.keyring->placeholders;
	struct rewrite r = { .s = s,
			     .scope = scope,
			     .header = header,
			     .escape = scope == SCOPE_QUERY ? ESCAPE_PERCENT : ESCAPE_NONE,
			     .out = out,
			     .max = SUBSTITUTE_HEAD_MAX };

	if (text.len >= set->shortest)
		placeholders_scan(set, &(struct buf){ 0 }, text, true, visit, &r);
	return r.changed && !s->failure;
}

static bool rewrite_basic(struct substitution *s, const struct http_field *field, struct buf *out)
{
	AUTO_BUF struct buf wrote = { 0 };
	AUTO_WIPE struct buf credentials = { 0 };
	struct reader token;

	if (!basic_decode(field->name, field->value, &token, &wrote) ||
	    !rewrite_text(s, SCOPE_BASIC, field->name, buf_reader(&wrote), &credentials))
		return false;
	size_t scheme_len = token.data - field->value.data;

	buf_add(out, field->value.data, scheme_len);
	basic_encode(buf_reader(&credentials), out);
	lease_add_credentials(s->lease, reader_of(out->data + scheme_len, out->len - scheme_len),
			      token);
	return true;
}

static struct reader header_text(struct substitution *s, struct edit *edit, const struct buf *text)
{
	bool fit = true;

	for (size_t i = 0; i < text->len; i++)
		fit &= (text->data[i] >= ' ' && text->data[i] != 0x7f) || text->data[i] == '\t';
	if (!fit)
		fail(s, &unfit);
	return edit_keep(edit, http_trim(buf_reader(text)));
}

static void rewrite_field(struct substitution *s, struct edit *edit, struct http_field *field)
{
	AUTO_WIPE struct buf text = { 0 };

	if (http_field_kind(field->name) == HTTP_FIELD_OTHER &&
	    (rewrite_basic(s, field, &text) ||
	     rewrite_text(s, SCOPE_HEADER, field->name, field->value, &text)))
		field->value = header_text(s, edit, &text);
}

static void rewrite_query(struct substitution *s, struct edit *edit)
{
	struct reader query = edit->head.target;
	const uint8_t *mark = memchr(query.data, '?', query.len);
	AUTO_WIPE struct buf target = { 0 };

	if (!mark)
		return;
	struct reader path = reader_take(&query, mark - query.data);

	buf_add(&target, path.data, path.len);
	if (rewrite_text(s, SCOPE_QUERY, HTTP_TEXT(""), query, &target))
		edit->head.target = edit_keep(edit, buf_reader(&target));
}

static size_t inject(struct substitution *s, struct edit *edit, const Injection *injection)
{
	const struct key *key = keyring_find(s->lease->now.keyring, injection->secret);
	struct reader value = draw(s, key, true, ESCAPE_NONE);
	AUTO_WIPE struct buf text = { 0 };
	const char *format = injection->format;

	for (const char *marker;
	     (marker = strstr(format, MARKER)) && text.len <= SUBSTITUTE_HEAD_MAX;
	     format = marker + strlen(MARKER)) {
		buf_add(&text, format, marker - format);
		buf_add(&text, value.data, value.len);
	}
	buf_add_text(&text, format);
	edit_set(edit, injection->header, header_text(s, edit, &text));
	return text.len;
}

/* These methods ask the origin to send the request back. */
static bool is_trace(const struct http_head *head)
{
	return http_text_is(head->method, "trace") || http_text_is(head->method, "track");
}

void substitute_head(struct substitution *s, struct edit *edit)
{
	const struct request_decision *decision = &s->exchange->decision;
	size_t n_inject = s->exchange->route.tls ? decision->n_inject : 0;

	lease_renew(s->lease);
	if (is_trace(&edit->head))
		return;
	/* What an injection is about to replace must not count as a use of a secret. */
	for (size_t i = 0; i < n_inject; i++)
		edit_set(edit, decision->inject[i]->header, HTTP_TEXT(""));
	rewrite_query(s, edit);

	size_t size = edit->head.target.len;
	for (size_t i = 0; i < edit->head.n_fields && size <= SUBSTITUTE_HEAD_MAX; i++) {
		rewrite_field(s, edit, &edit->head.fields[i]);
		size += edit->head.fields[i].name.len + edit->head.fields[i].value.len;
	}
	for (size_t i = 0; i < n_inject && size <= SUBSTITUTE_HEAD_MAX; i++)
		size += inject(s, edit, decision->inject[i]);
	if (size > SUBSTITUTE_HEAD_MAX)
		fail(s, &head_too_large);
}

bool substitute_wants_body(const struct substitution *s, const struct http_head *head)
{
	size_t count;
	const struct loan *loans = lease_loans(s->lease, &count);
	bool due = false;

	if (head->bodiless || !head->length || head->websocket || is_trace(head))
		return false;
	for (size_t i = 0; i < count; i++)
		due |= is_due(s, loans[i].secret, SCOPE_BODY, HTTP_TEXT(""));
	if (!due)
		return false;
	/* A change inside a compressed body, or one with lengths of its own, would corrupt it. */
	struct reader coding = head_value(head, "content-encoding");

	return (!coding.len || http_text_is(coding, "identity")) &&
	       head_media(head) != MEDIA_ENVELOPES;
}

size_t substitute_body(struct substitution *s, struct body_substitution *body, struct reader piece,
		       bool last, struct buf *out)
{
	static const enum escape escapes[] = {
		[MEDIA_OTHER] = ESCAPE_NONE,	 [MEDIA_JSON] = ESCAPE_JSON,
		[MEDIA_FORM] = ESCAPE_PERCENT,	 [MEDIA_XML] = ESCAPE_XML,
		[MEDIA_ENVELOPES] = ESCAPE_NONE,
	};
	struct rewrite r = { .s = s,
			     .scope = SCOPE_BODY,
			     .escape = escapes[body->media],
			     .treatment = body->treatment,
			     .out = out,
			     .max = SIZE_MAX };

	lease_renew(s->lease);
	placeholders_scan(s->lease->now.keyring->placeholders, &body->held, piece, last, visit, &r);
	return r.len;
}
