#include "sim/cdna/isa/isa.h"

namespace kernelproof::sim::cdna {

void Ops::add(std::string_view names, const Op& op, uint32_t traits) {
  const size_t comma = names.find(',');
  (by_name_[std::string(names.substr(0, comma))] = op).traits |= traits;
  if (comma != names.npos) add(names.substr(comma + 1), op, traits);
}

const Op* Ops::find(std::string_view name) const {
  const auto found = by_name_.find(std::string(name));
  return found == by_name_.end() ? nullptr : &found->second;
}

const Ops& all_ops() {
  static const Ops& ops = *[] {
    Ops* made = new Ops;
    for (const auto add : {add_scalar_ops, add_control_ops, add_integer_ops, add_float_ops,
                           add_conversion_ops, add_comparison_ops, add_lane_ops, add_packed_ops}) {
      add(*made);
    }
    return made;
  }();
  return ops;
}

}  // namespace kernelproof::sim::cdna
