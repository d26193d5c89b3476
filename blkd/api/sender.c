/* The socket says who has sent a request. Over TCP, the token does. */
#include "blkd/api/sender.h"

#include <openssl/crypto.h>
#include <string.h>
#include <strings.h>

#include "blkd/api/routes.h"

/* Compares digests, so that the time taken reveals nothing about the token, not even its length. */
static bool token_matches(const char *given, const char *token)
{
	uint8_t one[TOKEN_DIGEST_BYTES], other[TOKEN_DIGEST_BYTES];

	if (!token)
		return false;
	token_digest(given, one);
	token_digest(token, other);
	return CRYPTO_memcmp(one, other, sizeof(one)) == 0;
}

/*
 * The token comes as a bearer's, or as the password of basic authentication, which is all that QEMU can send.
 */
static char *token_given(struct MHD_Connection *connection)
{
	const char *header = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
	char *user, *password = NULL, *token;

	if (header && strncasecmp(header, "Bearer ", 7) == 0)
		return str_dup(header + 7 + strspn(header + 7, " "));
	user = MHD_basic_auth_get_username_password(connection, &password);
	token = str_dup(password ? password : "");
	MHD_free(user);
	MHD_free(password);
	return token;
}

/* Holders of the read-only token can start jobs, and so they have a share of the API as a tenant has. */
static struct api_load readers_load;

int sender_identify(const struct api_listener *listener, struct MHD_Connection *connection,
		    struct api_request *request)
{
	AUTO_FREE char *given = token_given(connection);
	const struct tenant *tenant = NULL;
	struct api_load *load = NULL;

	if (listener->tenant) {
		tenant = tenant_renew(listener->tenant, false);
		if (!tenant)
			return err_set(&request->err, -EKEYREJECTED,
				       "this socket no longer belongs to a tenant");
	} else if (listener->token && !token_matches(given, listener->token)) {
		load = &readers_load;
		if (!token_matches(given, listener->read_token) &&
		    !(tenant = tenants_find_token(listener->api->tenants, given)))
			return err_set(&request->err, -EKEYREJECTED,
				       "the token is missing or wrong; send the header \"Authorization: "
				       "Bearer TOKEN\"");
	}
	api_request_set_sender(request, tenant, tenant ? &tenant->state->load : load);
	return 0;
}

int sender_check_read_token(struct api_request *request)
{
	if (request->load != &readers_load || !request->route || request->route->flags & ROUTE_READ_TOKEN)
		return 0;
	return err_set(&request->err, -EKEYREVOKED, "the read-only token does not allow %s",
		       request->command);
}
