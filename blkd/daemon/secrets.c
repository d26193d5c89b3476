/* Checks each secret as it reads it, so that a wrong file fails the start and not a later request. */
#include "blkd/daemon/secrets.h"

#include <ctype.h>
#include <openssl/pem.h>
#include <string.h>
#include <strings.h>

#include "base/diag.h"
#include "base/file.h"

#define UNREADABLE_AUTHORITY "cannot read a PEM certificate from --tls-ca %s"

/* Far more than any certificate chain. It stops a wrong path, such as a disk image, from filling memory. */
#define SECRET_BYTES_MAX MIB

static void secret_free(struct buf *secret)
{
	if (secret->data)
		explicit_bzero(secret->data, secret->room);
	buf_free(secret);
}

#define AUTO_SECRET __attribute__((cleanup(secret_free)))

/* Parses the bytes that were already read, since the file may be a pipe and cannot be read twice. */
static bool parse_hex_key(const struct buf *file, uint8_t secret[KEY_BYTES])
{
	AUTO_SECRET struct buf digits = { 0 };
	size_t at = str_starts((const char *)file->data, "\xef\xbb\xbf") ? 3 : 0;

	for (; at < file->len; at++)
		if (!isspace(file->data[at]))
			buf_put_u8(&digits, file->data[at]);
	at = digits.len > 2 && strncasecmp((const char *)digits.data, "0x", 2) == 0 ? 2 : 0;
	return digits.len - at == 2 * KEY_BYTES &&
	       hex_decode(secret, KEY_BYTES, (const char *)digits.data + at);
}

/* Exactly 32 bytes are a raw key; anything else must be 64 hex digits. */
int secrets_read_key(const char *path, struct keyring *ring, struct err *err)
{
	AUTO_SECRET struct buf file = { 0 };
	uint8_t secret[KEY_BYTES];
	int rc = file_read(path, SECRET_BYTES_MAX, &file, err);

	if (rc < 0)
		return rc;
	if (file.len == KEY_BYTES)
		memcpy(secret, file.data, KEY_BYTES);
	else if (!parse_hex_key(&file, secret))
		return err_set(err, -EINVAL,
			       "the key file %s holds neither exactly 32 bytes nor 64 hex digits%s; "
			       "`openssl rand -hex 32` makes a key",
			       path,
			       file.len > 4 * KEY_BYTES && memchr(file.data, 0, 4) ? " (is it UTF-16?)" : "");
	keyring_add(ring, secret);
	explicit_bzero(secret, sizeof(secret));
	return 0;
}

static int read_pem(const char *path, char **pem, struct err *err)
{
	AUTO_SECRET struct buf file = { 0 };
	int rc = file_read_text(path, SECRET_BYTES_MAX, &file, err);

	if (rc == 0)
		*pem = str_dup((const char *)file.data);
	return rc;
}

/* A certificate that does not verify is only a warning, as clients may trust another authority. */
static int check_authority(X509 *cert, BIO *rest_of_chain, const char *ca_path, struct err *err)
{
	X509_STORE *store = X509_STORE_new();
	X509_STORE_CTX *check = X509_STORE_CTX_new();
	STACK_OF(X509) *chain = sk_X509_new_null();
	int rc = 0;

	for (X509 *link; (link = PEM_read_bio_X509(rest_of_chain, NULL, NULL, ""));)
		sk_X509_push(chain, link);
	if (!X509_STORE_load_file(store, ca_path))
		rc = err_set(err, -EINVAL, UNREADABLE_AUTHORITY, ca_path);
	else if (X509_STORE_CTX_init(check, store, cert, chain) && X509_verify_cert(check) != 1)
		diag_warn("whoever trusts %s will refuse this node's certificate: %s", ca_path,
			  X509_verify_cert_error_string(X509_STORE_CTX_get_error(check)));
	X509_STORE_CTX_free(check);
	sk_X509_pop_free(chain, X509_free);
	X509_STORE_free(store);
	return rc;
}

static int check_pair(const char *cert_pem, const char *key_pem, const char *ca_path, struct err *err)
{
	BIO *cert_in = BIO_new_mem_buf(cert_pem, -1), *key_in = BIO_new_mem_buf(key_pem, -1);
	X509 *cert = PEM_read_bio_X509(cert_in, NULL, NULL, "");
	EVP_PKEY *key = PEM_read_bio_PrivateKey(key_in, NULL, NULL, "");
	int rc = 0;

	if (!cert)
		rc = err_set(err, -EINVAL, "--tls-cert holds no PEM certificate");
	else if (!key)
		rc = err_set(err, -EINVAL,
			     "--tls-key holds no PEM private key, or one that needs a password");
	else if (!X509_check_private_key(cert, key))
		rc = err_set(err, -EINVAL, "--tls-key is not the key of the certificate in --tls-cert");
	else if (ca_path)
		rc = check_authority(cert, cert_in, ca_path, err);
	EVP_PKEY_free(key);
	X509_free(cert);
	BIO_free(key_in);
	BIO_free(cert_in);
	return rc;
}

/* Checks that the key belongs to the certificate and, if ca_path is set, that the authority has signed it. */
static int read_tls(const char *cert_path, const char *key_path, const char *ca_path, char **cert_pem,
		    char **key_pem, struct err *err)
{
	int rc = read_pem(cert_path, cert_pem, err);

	if (rc == 0)
		rc = read_pem(key_path, key_pem, err);
	return rc < 0 ? rc : check_pair(*cert_pem, *key_pem, ca_path, err);
}

/* An unreadable authority is only a warning: the node can serve without peers, by reading from the store. */
static void check_peers_authority(const char *ca_path)
{
	X509_STORE *store = X509_STORE_new();

	if (!X509_STORE_load_file(store, ca_path))
		diag_warn(UNREADABLE_AUTHORITY ", so no peer will be trusted", ca_path);
	X509_STORE_free(store);
}

int secrets_read(const struct config *config, struct secrets *out, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < config->key_files.list.len; i++)
		if (secrets_read_key(config->key_files.list.items[i], &out->keyring, err) < 0)
			return err_prefix(err, "--key-file");
	if (config->token_file)
		rc = file_read_token(config->token_file, &out->token, err);
	if (rc == 0 && config->read_token_file)
		rc = file_read_token(config->read_token_file, &out->read_token, err);
	if (rc == 0 && out->read_token && strcmp(out->read_token, out->token) == 0)
		rc = err_set(err, -EINVAL,
			     "--read-token-file holds the same token as --token-file; make another");
	if (rc == 0 && config->peer_token_file)
		rc = file_read_token(config->peer_token_file, &out->peer_token, err);
	if (rc == 0 && config->tls_cert)
		rc = read_tls(config->tls_cert, config->tls_key, config->tls_ca, &out->cert_pem,
			      &out->key_pem, err);
	else if (rc == 0 && config->tls_ca)
		check_peers_authority(config->tls_ca);
	return rc;
}
