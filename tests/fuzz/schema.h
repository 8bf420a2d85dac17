/* What the .proto files say of each message, for those who play its sender or its receiver. */
#pragma once

#include "common/ipc/ipc.h"

/* A table that sends every message to `handle`. It lasts until the next call. */
const struct ipc_route *schema_routes(int (*handle)(struct ipc_message *message));

/* The descriptors that belong beside a message, in the letters of stage_send. */
const char *schema_kinds(const ProtobufCMessageDescriptor *type);
