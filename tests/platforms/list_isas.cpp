// Prints the instruction sets that the tests will cover on this processor, the default one last. The emulator
// scripts compare this list with the expected one.
#include <cstdio>
#include <string>

#include "ops/isa.h"

int main() {
  using namespace octavo::ops;
  std::string names;
  for (const Isa isa : get_all_isas()) {
    if (is_available(isa) && isa != select_best_isa()) names.append(get_isa_name(isa)).append(" ");
  }
  // No newline, which Windows would turn into two characters.
  std::fputs(names.append(get_isa_name(select_best_isa())).c_str(), stdout);
}
