/* A C program that links the preload in place of libibverbs, and asks a direct verb. */
#include <stdio.h>
#include <verbline/verblinedv.h>

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  for (struct ibv_device** device = devices; device && *device; ++device) {
    struct ibv_context* context = ibv_open_device(*device);
    const char* link = context ? verblinedv_link_name(context) : NULL;
    if (link) printf("%s is on the %s link\n", ibv_get_device_name(*device), link);
  }
  return 0;
}
