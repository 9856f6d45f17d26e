// Types each line of standard input into libime, a key at a time. For each line it prints the best
// conversion, a tab, and the seconds of CPU time that each key took. benchmarks/pinyin.py builds it.
#include <ctime>
#include <iostream>
#include <libime/core/userlanguagemodel.h>
#include <libime/pinyin/pinyincontext.h>
#include <libime/pinyin/pinyindictionary.h>
#include <libime/pinyin/pinyinime.h>
#include <libime/pinyin/shuangpinprofile.h>

using namespace libime;

static double now() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int, char **arguments) {
  auto file = DefaultLanguageModelResolver::instance().languageModelFileForLanguage("zh_CN");
  PinyinIME ime(std::make_unique<PinyinDictionary>(), std::make_unique<UserLanguageModel>(file));
  ime.dict()->load(PinyinDictionary::SystemDict, arguments[1], PinyinDictFormat::Binary);
  // With its correction of common slips, such as gn for ng.
  ime.setFuzzyFlags({PinyinFuzzyFlag::Inner, PinyinFuzzyFlag::InnerShort, PinyinFuzzyFlag::VE_UE,
                     PinyinFuzzyFlag::CommonTypo, PinyinFuzzyFlag::PartialFinal});
  PinyinContext context(&ime);
  if (std::string layout = arguments[2]; layout != "full") {
    using Profile = ShuangpinBuiltinProfile;
    auto profile = layout == "xiaohe" ? Profile::Xiaohe
                   : layout == "ziranma" ? Profile::Ziranma : Profile::MS;
    ime.setShuangpinProfile(std::make_shared<ShuangpinProfile>(profile));
    context.setUseShuangpin(true);
  }
  for (std::string keys; std::getline(std::cin, keys); context.clear()) {
    std::string seconds;
    for (char key : keys) {
      double began = now();
      context.type(std::string(1, key));
      for (size_t n = 0; n < 5 && n < context.candidates().size(); n++)
        context.candidates()[n].toString();
      seconds += std::to_string(now() - began) + " ";
    }
    std::cout << context.sentence() << "\t" << seconds << std::endl;
  }
}
