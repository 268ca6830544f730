#include "tests/rules/parts/base.h"

static const Announcement announcement("training");
