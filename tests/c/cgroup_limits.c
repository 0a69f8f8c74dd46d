/* Reads the limits of control groups from trees of files that stand for the system's. */
#include "check.h"
#include "os/os.h"

#include <ftw.h>
#include <sys/stat.h>

static char root[64];

static void put(const char *name, const char *text) {
    char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void no_files_mean_no_limits(void) {
    CHECK(rki_os_cgroup_free_bytes(root) == INT64_MAX && rki_os_cgroup_processors(root) == INT64_MAX);
}

static void version_2_takes_the_tightest_of_the_ancestors(void) {
    put("proc/self/cgroup", "0::/pod/job\n");
    put("sys/fs/cgroup/pod/job/memory.max", "max\n");
    put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    no_files_mean_no_limits();
    put("sys/fs/cgroup/pod/job/memory.max", "9000\n");
    put("sys/fs/cgroup/pod/job/memory.stat", "anon_thp 1\nanon 1000\nfile 7000\nshmem 200\n");
    CHECK(rki_os_cgroup_free_bytes(root) == 7800);
    put("sys/fs/cgroup/pod/memory.high", "5000\n");
    put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    CHECK(rki_os_cgroup_free_bytes(root) == 5000 && rki_os_cgroup_processors(root) == 3);
    put("sys/fs/cgroup/pod/memory.stat", "anon 6000\n");
    CHECK(rki_os_cgroup_free_bytes(root) == 0);
}

static void version_1_has_a_tree_for_each_controller(void) {
    put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/pod/job\n2:cpuacct,cpu:/job\n0::/\n");
    put("sys/fs/cgroup/memory/pod/job/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1\n");
    put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
    no_files_mean_no_limits();
    put("sys/fs/cgroup/memory/pod/memory.limit_in_bytes", "9000\n");
    put("sys/fs/cgroup/memory/pod/memory.stat", "rss 5\ntotal_rss_huge 1\ntotal_rss 1000\ntotal_shmem 200\n");
    put("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "200000\n");
    put("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
    CHECK(rki_os_cgroup_free_bytes(root) == 7800 && rki_os_cgroup_processors(root) == 2);
}

static void a_container_may_see_its_own_group_as_the_root(void) {
    put("proc/self/cgroup", "4:memory:/docker/abc\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
    CHECK(rki_os_cgroup_free_bytes(root) == 9000);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void run_in_a_new_root(void (*test)(void)) {
    (void)snprintf(root, sizeof root, "cgroups-XXXXXX");
    CHECK(mkdtemp(root) != NULL);
    test();
    CHECK(nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

int main(void) {
    run_in_a_new_root(no_files_mean_no_limits);
    run_in_a_new_root(version_2_takes_the_tightest_of_the_ancestors);
    run_in_a_new_root(version_1_has_a_tree_for_each_controller);
    run_in_a_new_root(a_container_may_see_its_own_group_as_the_root);
    return 0;
}
