/* Reads and checks bench_disk's command line. */
#include "tests/bench/disk_options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "tests/rig/rig.h"

static const char usage[] =
	"Usage: make bench BENCH=disk ARGS='[OPTION]...'\n"
	"Compares blkd, with checksums and uploads on, to qemu-storage-daemon (QSD) and to fio.\n"
	"By default it runs the rows that have an aim, each against the side that its aim names.\n"
	"The files go in $TMPDIR, which needs about 16 times --size, room for what the device can\n"
	"write in --write-time and, for direct, O_DIRECT.\n"
	"\n"
	"  --loads A,B         these loads; one that has no aim is compared to QSD\n"
	"  --modes A,B         cached, direct, or both (the default)\n"
	"  --sides A,B         qsd or fio, to run even where no aim needs it\n"
	"  --all               every load on every side\n"
	"  --runs N            of each load on each side (5)\n"
	"  --tries N           of a run that CPU steal disturbs (3)\n"
	"  --read-time TIME    of one run that reads (2s)\n"
	"  --write-time TIME   of one run that writes (10s)\n"
	"  --time TIME         sets both\n"
	"  --size SIZE         of the disk; blkd's cache is 4 times that (1G)\n"
	"  --blkd OPTIONS      for blkd, such as --blkd=--io-threads=2; repeatable\n"
	"  --peer NAME=SOCKET  a further side: any vhost-user-blk disk of at least --size; repeatable.\n"
	"                      It is only read, so fill it first: holes may be quicker to read than data.\n"
	"  --overwrite-peers   fill the peers' disks and run the write loads on them too.\n"
	"                      This DESTROYS the data in their first --size bytes.\n"
	"  --save FILE         write the figures as JSON\n"
	"  --compare FILE      show how each ratio has changed since that saved run\n"
	"  --help              print this and the loads\n";

static const struct option known[] = {
	{ "loads", 1, NULL, 'l' },
	{ "modes", 1, NULL, 'm' },
	{ "sides", 1, NULL, 'i' },
	{ "all", 0, NULL, 'a' },
	{ "runs", 1, NULL, 'r' },
	{ "tries", 1, NULL, 'y' },
	{ "read-time", 1, NULL, 'R' },
	{ "write-time", 1, NULL, 'W' },
	{ "time", 1, NULL, 't' },
	{ "size", 1, NULL, 'z' },
	{ "blkd", 1, NULL, 'b' },
	{ "peer", 1, NULL, 'p' },
	{ "overwrite-peers", 0, NULL, 'o' },
	{ "save", 1, NULL, 's' },
	{ "compare", 1, NULL, 'c' },
	{ "help", 0, NULL, 'h' },
	{ 0 },
};

static _Noreturn void refuse(const char *what, const char *why)
{
	fprintf(stderr, "bench_disk: %s: %s\n", what, why);
	exit(2);
}

bool names_include(const char *list, const char *name)
{
	return list && strcasestr(rig_format(",%s,", list), rig_format(",%s,", name));
}

static const char *checked_names(const char *list, const char *allowed)
{
	char *rest = rig_format("%s", list);

	for (char *name; (name = strsep(&rest, ","));) {
		if (!names_include(allowed, name))
			refuse(name, rig_format("not one of %s", allowed));
	}
	return list;
}

static json_t *load_earlier(const char *path)
{
	static json_t *saved;
	json_error_t error;

	saved = json_load_file(path, 0, &error);
	if (!json_is_object(json_object_get(saved, "results")))
		refuse(path, saved ? "not a file that --save wrote" : error.text);
	return json_object_get(saved, "results");
}

static void add_blkd_options(struct disk_options *options, const char *words)
{
	char *rest = rig_format("%s", words);

	for (char *word; (word = strsep(&rest, " "));) {
		if (*word)
			options->blkd = list_join(options->blkd, LIST(word));
	}
}

static void add_peer(struct disk_options *options, const char *text)
{
	char *socket = rig_format("%s", text), *name = strsep(&socket, "=");
	bool is_taken = names_include("blkd,qsd,fio", name);

	if (!socket || !*socket || !*name ||
	    name[strspn(name, "abcdefghijklmnopqrstuvwxyz"
			      "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.")])
		refuse(text, "a peer is NAME=SOCKET, with a name of letters, digits and -_.");
	for (size_t i = 0; i < options->peer_count; i++)
		is_taken |= strcasecmp(options->peers[i].name, name) == 0;
	if (is_taken)
		refuse(name, "another side has this name");
	if (options->peer_count == ARRAY_LEN(options->peers))
		refuse(name, rig_format("there may be %zu peers at most", ARRAY_LEN(options->peers)));
	options->peers[options->peer_count].name = name;
	options->peers[options->peer_count++].socket = socket;
}

static void take_option(struct disk_options *options, int code, const char *load_names, struct err *err)
{
	switch (code) {
	case 'l':
		options->loads = checked_names(optarg, load_names);
		break;
	case 'm':
		options->modes = checked_names(optarg, "cached,direct");
		break;
	case 'i':
		options->sides = checked_names(optarg, "qsd,fio");
		break;
	case 'a':
		options->all = true;
		break;
	case 'r':
		count_parse(optarg, 1, CONTEST_RUNS_MAX, &options->runs, err);
		break;
	case 'y':
		count_parse(optarg, 1, CONTEST_RUNS_MAX, &options->tries, err);
		break;
	case 'R':
		duration_parse(optarg, &options->read_ns, err);
		break;
	case 'W':
		duration_parse(optarg, &options->write_ns, err);
		break;
	case 't':
		duration_parse(optarg, &options->read_ns, err);
		options->write_ns = options->read_ns;
		break;
	case 'z':
		size_parse(optarg, &options->size_bytes, err);
		break;
	case 'b':
		add_blkd_options(options, optarg);
		break;
	case 'p':
		add_peer(options, optarg);
		break;
	case 'o':
		options->overwrite_peers = true;
		break;
	case 's':
		options->save = optarg;
		break;
	case 'c':
		options->earlier = load_earlier(optarg);
		break;
	default:
		fprintf(code == 'h' ? stdout : stderr, "%s\nLoads: %s\n", usage, load_names);
		exit(code == 'h' ? 0 : 2);
	}
}

/* Reads the last block that the loads will use, so that a wrong socket fails before anything has run. */
static void check_peer(const char *name, const char *socket, uint64_t size_bytes)
{
	struct output output = RUN("blkbench", "--bytes", "4K", "--timeout", "10s", "--offset",
				   rig_format("%ju", (uintmax_t)(size_bytes - 4 * KIB)), socket);

	if (output.status != 0)
		refuse(name, rig_format("%.*s", (int)strcspn(output.err, "\n"), output.err));
}

struct disk_options disk_options_read(int argc, char **argv, const char *load_names)
{
	struct disk_options options = { .modes = "cached,direct",
					.runs = 5,
					.tries = 3,
					.read_ns = 2 * NS_PER_S,
					.write_ns = 10 * NS_PER_S,
					.size_bytes = GIB };
	struct err err = { 0 };

	for (int code, index = 0; (code = getopt_long(argc, argv, "", known, &index)) != -1;) {
		take_option(&options, code, load_names, &err);
		if (err.code)
			refuse(known[index].name, err.text);
		/* getopt takes any prefix of a name, and a slip must not destroy a disk. */
		if (code == 'o' && strcmp(argv[optind - 1], "--overwrite-peers") != 0)
			refuse(argv[optind - 1], "write --overwrite-peers in full");
	}
	if (optind < argc)
		refuse(argv[optind], "not an option");
	if (!options.size_bytes || options.size_bytes % MIB ||
	    MIN(options.read_ns, options.write_ns) < NS_PER_MS ||
	    MAX(options.read_ns, options.write_ns) > 60 * NS_PER_S)
		refuse("size or time", "the size is whole MiB, and a time from 1ms to 60s");
	for (size_t i = 0; i < options.peer_count; i++)
		check_peer(options.peers[i].name, options.peers[i].socket, options.size_bytes);
	return options;
}
