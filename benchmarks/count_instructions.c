/* A qemu plugin that prints how many guest instructions ran. Debian ships no header for plugins. */
#include <stdint.h>
#include <stdio.h>

size_t qemu_plugin_tb_n_insns(void* block);
void qemu_plugin_register_vcpu_tb_exec_cb(void* block, void (*)(unsigned, void*), int flags, void* data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void*));
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void*), void* data);

int qemu_plugin_version = 1;
static uint64_t total;

static void executed(unsigned cpu, void* count) { __atomic_fetch_add(&total, (uintptr_t)count, __ATOMIC_RELAXED); }

static void translated(uint64_t id, void* block) {
  qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void*)qemu_plugin_tb_n_insns(block));
}

static void finished(uint64_t id, void* data) { fprintf(stderr, "instructions %ju\n", (uintmax_t)total); }

int qemu_plugin_install(uint64_t id, void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
  qemu_plugin_register_atexit_cb(id, finished, NULL);
  return 0;
}
