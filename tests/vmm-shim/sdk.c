/* Replays the SDK's requests with curl. */
#include "tests/vmm-shim/sdk.h"

#include <sys/stat.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct sandbox sdk_configure(struct sdk_config config)
{
	struct sandbox box = { .api = temp_path("api.sock") };
	const char *metrics = temp_path("metrics.fifo");

	box.process = process_start((struct process_spec){
		.argv = LIST("blkvm", "--api-sock", box.api, "--id", SDK_MACHINE_ID, "--no-seccomp") });
	WAIT_UNTIL((process_check(box.process),
		    RUN("curl", "-sf", "--unix-socket", box.api, "http://localhost/machine-config").status ==
			    0));
	assert_return_code(mkfifo(metrics, 0700), 0);
	sandbox_tell(&box, "PUT", "/logger",
		     rig_format("{'level':'Debug','log_path':'%s','show_level':true,'show_log_origin':false}",
				config.log_path));
	sandbox_tell(&box, "PUT", "/metrics", rig_format("{'metrics_path':'%s'}", metrics));
	sandbox_tell(&box, "PUT", "/machine-config",
		     "{'mem_size_mib':256,'smt':true,'track_dirty_pages':true,'vcpu_count':2}");
	assert_contains(sandbox_request(&box, "GET", "/machine-config", NULL),
			"{\"vcpu_count\": 2, \"mem_size_mib\": 256, \"smt\": false,");
	sandbox_tell(&box, "PUT", "/boot-source",
		     rig_format("{'boot_args':'%s ip=" GUEST_ADDRESS "::" HOST_ADDRESS
				":255.255.255.0:::off:" HOST_ADDRESS
				"::','initrd_path':'%s','kernel_image_path':'%s'}",
				config.kernel_args, config.initrd, config.kernel));
	sandbox_tell(
		&box, "PUT", "/drives/root_drive",
		rig_format(
			"{'cache_type':'Unsafe','drive_id':'root_drive','io_engine':'Sync',"
			"'is_read_only':false,'is_root_device':true,'path_on_host':'%s','rate_limiter':{}}",
			config.root_path));
	sandbox_tell(&box, "PUT", "/network-interfaces/1",
		     rig_format("{'guest_mac':'06:00:ac:10:00:02','host_dev_name':'%s','iface_id':'1',"
				"'rx_rate_limiter':{'bandwidth':{'refill_time':0,'size':0}}}",
				config.tap));
	sandbox_tell(&box, "PUT", "/vsock",
		     rig_format("{'guest_cid':3,'uds_path':'%s','vsock_id':'v'}", temp_path("v.sock")));
	sandbox_tell(&box, "PUT", "/balloon",
		     "{'amount_mib':0,'deflate_on_oom':true,'stats_polling_interval_s':1}");
	return box;
}
