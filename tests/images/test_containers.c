/*
 * Container images in every form that they are saved in: choosing one of several, and refusing damaged ones.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client/image_config.h"
#include "tests/blkctl/expect.h"
#include "tests/images/layout.h"
#include "tests/rig/host.h"
#include "tests/rootfs/listing.h"

/* The test's node, its folder, and the layout named "oci" in that. */
static struct node *node;
static const char *dir, *layout;

static void begin(void)
{
	node = NODE();
	dir = temp_dir();
	layout = rig_format("%s/oci", dir);
	layout_make(layout);
	/*
	 * skopeo keeps a cache in the user's home, or in /var/lib unless it takes root for an ordinary user.
	 */
	setenv("XDG_DATA_HOME", dir, 1);
	setenv("_CONTAINERS_ROOTLESS_UID", "65534", 1);
}

/* Imports with these arguments, and leaves the disk in the file "disk". */
static const char *imported(const char *arguments)
{
	SHELL_OK(node, dir, "%s --size 16M; blkctl export v disk; blkctl rm v", arguments);
	return rig_format("%s/disk", dir);
}

static bool read_at(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	return pread(*(int *)arg, out, len, (off_t)offset_bytes) == (ssize_t)len;
}

/* The disk's config as text: the variables, the command, the folder and the user. */
static const char *config_of(const char *disk)
{
	AUTO_CLOSE int fd = open(disk, O_RDONLY | O_CLOEXEC);
	AUTO_IMAGE_CONFIG struct image_config config = { 0 };
	const char *text = "";

	if (!image_config_load(read_at, &fd, &config))
		return "none";
	for (size_t i = 0; i < config.env.len; i++)
		text = rig_format("%s<%s>", text, config.env.items[i]);
	for (size_t i = 0; i < config.command.len; i++)
		text = rig_format("%s[%s]", text, config.command.items[i]);
	return rig_format("%s in %s as %s", text, config.working_dir ?: "-", config.user ?: "-");
}

static void expect_refusal(const char *command, const char *cause)
{
	expect_exit(SHELL(node, dir, "%s", command), 1, cause);
}

static void expect_nothing_left(void)
{
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 0);
	assert_string_equal(SHELL_OK(node, dir, "find . -name 'blkctl-*'"), "");
}

/* Docker 25 saves a layout with a manifest.json beside index.json. */
static const char new_docker_form[] = "cp -r oci new; cd new; set -- $(grep -o '[0-9a-f]\\{64\\}' "
				      "blobs/sha256/$(grep -o '[0-9a-f]\\{64\\}' index.json) |"
				      "sed 's|.*|\"blobs/sha256/&\"|'); echo "
				      "\"[{\\\"Config\\\":$1,\\\"Layers\\\":[$2,$3,$4]}]\" >manifest.json;"
				      "tar -cf ../new.tar *; cd ..";

/* Docker before 25 names each layer ID/layer.tar, which may be a link. */
static const char layer_tar_form[] =
	"for f in old/*/layer.tar; do sed -i \"s|$(basename $(readlink $f))|${f#old/}|\" old/manifest.json;"
	"done; tar -cf - -C old . | blkctl import v -";

static void every_form_gives_the_same_disk(void)
{
	static const char *const forms[] = {
		"tar -cf in -C oci .; blkctl import v in",
		"tar -cJf in --format=pax -C oci .; blkctl import v in",
		"skopeo copy -q oci:oci oci-archive:in; zstd <in | blkctl import v -",
		"skopeo copy -q --dest-compress-format zstd dir:plain oci:z; blkctl import v z",
		"blkctl import v plain",
		"blkctl import v old.tar",
		"gzip <old.tar | blkctl import v - --image app",
		"mkdir old; tar -xf old.tar -C old; blkctl import v old/",
		layer_tar_form,
		"blkctl import v new.tar",
		"sed -i '1s/^/\\xef\\xbb\\xbf/;s/,/,\\r\\n/g' oci/index.json; blkctl import v oci",
	};

	begin();
	program_need("skopeo");
	layout_index(layout,
		     layout_tag(layout_sample(layout, layout_noise_layer(layout, "usr", 1, MIB)), "one"));
	assert_image_equals_umoci(imported("blkctl import v oci"), rig_format("%s:one", layout), 0);
	assert_string_equal(config_of(rig_format("%s/disk", dir)),
			    "<PATH=/srv/app:/bin><PHRASE=two words>[start][sh] in /srv/app as 0:2000");
	SHELL_OK(node, dir,
		 "mv disk first; skopeo copy -q oci:oci docker-archive:old.tar:app:latest;"
		 "skopeo copy -q --dest-decompress oci:oci dir:plain; %s",
		 new_docker_form);
	for (size_t i = 0; i < ARRAY_LEN(forms); i++)
		RUN_OK("cmp", rig_format("%s/first", dir), imported(rig_format("rm -f in; %s", forms[i])));
	SHELL_OK(node, dir, "grep -rq 'tar+zstd' z; test -d containers/cache");
	assert_contains(listing_of_image(imported("blkctl import v new.tar --format tar"), 0),
			"/index.json ");
}

/* An image that is told apart by its WorkingDir. */
static const char *image_in(const char *folder)
{
	return layout_image(layout, LAYERS(layout_file_layer(layout, "file", folder)),
			    rig_format("'WorkingDir':'%s'", folder));
}

static const char *entry_for(const char *os, const char *cpu, const char *variant)
{
	return rig_format("{%s,'platform':{'os':'%s','architecture':'%s','variant':'%s'}}",
			  image_in(rig_format("/%s/%s/%s", os, cpu, variant)), os, cpu, variant);
}

static const char *index_of(const char *entries)
{
	return layout_json(layout, TYPE_INDEX, rig_format("{'schemaVersion':2,'manifests':[%s]}", entries));
}

static void expect_choice(const char *arguments, const char *folder)
{
	assert_string_equal(config_of(imported(rig_format("blkctl import v %s", arguments))),
			    rig_format(" in %s as -", folder));
}

static void the_platform_decides_within_an_index(void)
{
	const char *attestation, *foreign, *all;

	begin();
	attestation = rig_format("{%s,'annotations':{'vnd.docker.reference.type':'attestation-manifest'}}",
				 image_in("/attestation"));
	foreign = rig_format("%s,%s,%s", attestation, entry_for("linux", "arm64", ""),
			     entry_for("windows", "amd64", ""));
	all = rig_format("%s,%s,%s,%s", foreign, entry_for("linux", "386", ""),
			 entry_for("linux", "amd64", "v3"), entry_for("linux", "amd64", ""));
	/* `docker save` leaves out the blobs of other platforms. */
	temp_remove(rig_format("%s/%s", layout, layout_blob_name(entry_for("linux", "arm64", ""))));
	layout_index(layout, all);
	expect_choice("oci", "/linux/amd64/");
	layout_index(layout, rig_format("{%s},%s",
					index_of(rig_format("{%s},{%s}", index_of(foreign), index_of(all))),
					attestation));
	expect_choice("oci", "/linux/amd64/");
	layout_index(layout, rig_format("{%s}", index_of(foreign)));
	expect_refusal("blkctl import v oci",
		       "no image for linux/amd64, only for linux/arm64, windows/amd64\n");
}

static void a_name_chooses_among_several_images(void)
{
	const char *a, *b;

	begin();
	a = image_in("/a"), b = image_in("/b");
	layout_index(layout, rig_format("%s,%s", layout_tag(a, "1"), layout_tag(a, "latest")));
	expect_choice("oci", "/a");
	layout_index(layout, rig_format("%s,%s", layout_tag(a, "docker.io/library/app:latest"),
					layout_tag(b, "localhost:1/b:2")));
	expect_refusal("blkctl import v oci",
		       "choose one with --image: docker.io/library/app:latest, localhost:1/b:2");
	expect_refusal("blkctl import v oci --image b", "no image named \"b\", only docker.io/library/app");
	expect_choice("oci --image app", "/a");
	expect_choice("oci --image localhost:1/b:2", "/b");
	expect_choice("oci --image 2", "/b");
	expect_choice(rig_format("oci --image sha256:%s", basename(layout_blob_name(b))), "/b");
	expect_refusal("blkctl import v oci/blobs --image app", "--image is only for");
	expect_refusal("blkctl import v oci/index.json --image app", "--image is only for");
}

static void other_files_with_those_names_are_just_files(void)
{
	begin();
	assert_string_equal(
		config_of(imported("mkdir site; echo '[]' | tee site/manifest.json >site/index.json;"
				   "tar -cf - -C site . | blkctl import v -")),
		"none");
	assert_contains(listing_of_image(imported("blkctl import v site"), 0), "/manifest.json ");
	layout_index(
		layout,
		layout_tag(layout_image(layout, LAYERS({ 0 }),
					"'Env':['A','B=','=C'],'Entrypoint':[''],'Cmd':['x',''],'User':null"),
			   "empty"));
	assert_string_equal(config_of(imported("blkctl import v oci")), "<B=>[x][] in - as -");
}

static void expect_image_refused(const char *descriptor, const char *cause)
{
	layout_index(layout, rig_format("{%s}", descriptor));
	expect_refusal("blkctl import v oci", cause);
}

static const char *manifest_with_config(const char *config)
{
	return layout_json(
		layout, TYPE_MANIFEST,
		rig_format("{'config':{%s},'layers':[]}", layout_json(layout, TYPE_CONFIG, config)));
}

static void a_malformed_image_is_refused(void)
{
	struct layer good, other;

	begin();
	good = layout_file_layer(layout, "a", "a"), other = layout_file_layer(layout, "b", "b");
	expect_image_refused(layout_image(layout, LAYERS({ good.descriptor, other.diff_id }), ""),
			     "does not match its diff_id");
	expect_image_refused(layout_image(layout, LAYERS({ good.descriptor, "md5:00" }), ""),
			     "is not a SHA-256");
	expect_image_refused(
		layout_image(layout, LAYERS({ rig_format("%s0", good.descriptor), good.diff_id }), ""),
		"2048 bytes, not 20480");
	expect_image_refused(
		layout_image(layout,
			     LAYERS({ layout_json(layout, TYPE_LAYER "+encrypted", "x"), good.diff_id }), ""),
		"not a tar file");
	expect_image_refused(layout_image(layout, LAYERS(good), "'Env':'A=B'"),
			     "Env in the image's config is not a list");
	expect_image_refused(layout_image(layout, LAYERS(good), "'User':0"), "User in the image's config");
	expect_image_refused(layout_image(layout, LAYERS(good), rig_format("'Cmd':['%0300000d']", 0)),
			     "limit of 256 KiB");
	expect_image_refused(manifest_with_config("{'os':'linux','architecture':'arm64'}"),
			     "is for linux/arm64");
	expect_image_refused(manifest_with_config("{}"), "not a container image");
	expect_image_refused(manifest_with_config("{'rootfs':{'diff_ids':['x']}}"),
			     "has 0 layers, but its config has 1");
	expect_image_refused(manifest_with_config(rig_format("%5000000s", "{}")), "limit of 4 MiB");
	expect_image_refused(manifest_with_config(memset(rig_format("%100000s", ""), '[', 100000)), "depth");
	expect_image_refused("'digest':'sha256:../../../index.json','size':1", "is not a SHA-256");
	expect_image_refused("'digest':'sha256:\\u001b[2J','size':1", "sha256:\\x1b[2J");
	expect_image_refused(rig_format("'digest':'%s','size':-1", good.diff_id), "no valid size");
	expect_nothing_left();
}

static void damage_to_any_file_is_refused(void)
{
	static const char *const damages[][2] = {
		{ "printf '\\1' | dd of=$f bs=1 seek=40 conv=notrunc status=none",
		  "does not match its digest" },
		{ "truncate -s -1 $f", "cut short" },
		{ "rm $f", "is missing" },
		{ "rm $f; mkfifo $f", "not a regular file" },
		{ "ln -sf $(basename $f) $f", "Too many levels of symbolic links" },
	};
	const char *names;

	begin();
	layout_index(layout, layout_tag(image_in("/a"), "a"));
	names = SHELL_OK(node, dir, "ls oci/blobs/sha256");
	assert_int_equal(count_lines(names), 3);
	for (; *names; names = strchr(names, '\n') + 1)
		for (size_t i = 0; i < ARRAY_LEN(damages); i++)
			expect_refusal(rig_format("rm -rf in; cp -r oci in; f=in/blobs/sha256/%.64s; %s; "
						  "blkctl import v in",
						  names, damages[i][0]),
				       damages[i][1]);
	expect_refusal("truncate -s 30 oci/index.json; blkctl import v oci", "index.json is not valid JSON");
	expect_refusal("echo {} >oci/index.json; blkctl import v oci", "lists no image");
	expect_refusal("rm oci/index.json; tar -cf - -C oci . | blkctl import v -", "index.json is missing");
	expect_nothing_left();
}

static void loops_and_escapes_are_refused(void)
{
	static const char *const layers[][2] = {
		{ "a/layer.tar", "loop of links" },
		{ "out/layer.tar", "not a file in the archive" },
		{ "up/layer.tar", "not a file in the archive" },
		{ "../in/layer", "not the name of a file inside" },
		{ "$PWD/in/layer", "not the name of a file inside" },
	};
	const char *own = rig_format("'digest':'sha256:%064d','size':128", 0), *wide;

	begin();
	temp_write(rig_format("%s/%s", layout, layout_blob_name(own)),
		   rig_format("%-128s",
			      rig_format("{\"manifests\":[{\"digest\":\"sha256:%064d\",\"size\":128}]}", 0)),
		   128);
	expect_image_refused(own, "does not match its digest");
	wide = index_of("");
	for (int depth = 0; depth < 24; depth++)
		wide = index_of(rig_format("{%s},{%s},{%s}", wide, wide, wide));
	expect_image_refused(wide, "nested too deeply");

	SHELL_OK(node, dir,
		 "mkdir in in/a in/b in/out in/up; cd in; tar -cf layer -T /dev/null; ln -s ../b/layer.tar "
		 "a; ln -s ../a/layer.tar b;"
		 "ln -s $PWD/layer out/layer.tar; ln -s ../../in/layer up/layer.tar;"
		 "printf '{\"rootfs\":{\"diff_ids\":[\"sha256:%%.64s\"]}}' \"$(sha256sum layer)\" >config");
	for (size_t i = 0; i < ARRAY_LEN(layers); i++)
		expect_refusal(rig_format("printf '[{\"Config\":\"config\",\"Layers\":[\"%%s\"]}]' %s "
					  ">in/manifest.json;"
					  "tar -cf - -C in . | blkctl import v -",
					  layers[i][0]),
			       layers[i][1]);
	expect_refusal("mv in/manifest.json in/repositories; blkctl import v in", "Docker before 1.10");
	expect_nothing_left();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_form_gives_the_same_disk),
		rig_test(the_platform_decides_within_an_index),
		rig_test(a_name_chooses_among_several_images),
		rig_test(other_files_with_those_names_are_just_files),
		rig_test(a_malformed_image_is_refused),
		rig_test(damage_to_any_file_is_refused),
		rig_test(loops_and_escapes_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
