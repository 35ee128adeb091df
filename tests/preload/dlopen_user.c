// Links no RDMA library: it opens libibverbs by name and asks for each verb by version.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void* require(void* pointer, const char* what) {
  if (pointer) return pointer;
  fprintf(stderr, "no %s\n", what);
  exit(1);
}

#define VERB(name, version) \
  ((__typeof__(name)*)require(dlvsym(library, #name, "IBVERBS_" version), #name))

int main(void) {
  if (dlopen("libabsent.so", RTLD_NOW) || access("/", F_OK) != 0) return 1;
  require(dlerror(), "message from dlerror() after a hooked call");

  void* library = require(dlopen("libibverbs.so", RTLD_NOW), "libibverbs");
  struct ibv_device** list = require(VERB(ibv_get_device_list, "1.1")(NULL), "list");
  struct ibv_context* context =
      require(VERB(ibv_open_device, "1.1")(require(list[0], "device")), "context");
  struct ibv_pd* pd = require(VERB(ibv_alloc_pd, "1.1")(context), "domain");
  static char buffer[64];
  require(VERB(ibv_reg_mr_iova2, "1.8")(pd, buffer, sizeof(buffer), 0, IBV_ACCESS_RELAXED_ORDERING),
          "region");
  if (VERB(ibv_reg_dmabuf_mr, "1.12")(pd, 0, 0, 0, -1, 0) || errno != EOPNOTSUPP) return 1;
  printf("device %s\n", VERB(ibv_get_device_name, "1.1")(list[0]));
  VERB(ibv_free_device_list, "1.1")(list);
  dlclose(library);

  void* plugin = require(dlopen("libpreload_plugin.so", RTLD_NOW), "plug-in");
  printf("plug-in %d\n", ((int (*)(void))require(dlsym(plugin, "plugin_answer"), "answer"))());
  return 0;
}
