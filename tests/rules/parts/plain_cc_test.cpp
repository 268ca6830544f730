#include <algorithm>

#include "tests/expect.h"
#include "tests/rules/parts/base.h"

int main() { EXPECT(std::count(loaded().begin(), loaded().end(), "right") == 1); }
