#include "common/reader.h"

const uint8_t reader_failure[2];
