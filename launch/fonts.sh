#!/usr/bin/env bash
# Unpacks the fonts and the word list of the shipped model from Debian's packages, without root:
# FOLDER/fonts/<package>/ and FOLDER/words.txt.
set -euo pipefail
target=$(realpath -m "${1:?usage: launch/fonts.sh FOLDER}")
packages=(
  adf-berenis adf-gillius adf-switzera adf-universalis aenigma allerta arphic-ukai averia-sans-gwf
  b612 bebas-neue beng-extra blankenburg breip bwht cabin cabinsketch cantarell cherrybomb
  clear-sans comfortaa comic-neue compagnon courier-prime crosextra-carlito dancingscript
  dejavu-core deva-extra dkg-handwriting dosis dotgothic16 dseg dustin ebgaramond elusive-icons
  engadget eurofurence femkeklaver font-awesome gemunu-libre gnutypewriter havana hosny-amiri
  humor-sans inter isabella jura karla kaushanscript kristi lato le-murmure league-mono
  league-spartan leckerli-one lemonada liberation2 lobster lobstertwo lohit-beng-bengali lohit-deva
  manrope materialdesignicons-webfont mplus nanum national-park noto-cjk noto-core ocr-b oldstandard
  open-sans opendin oxygen paratype play quattrocento quicksand reggae roadgeek roboto-slab
  roboto-unhinted rocknroll routed-gothic rufscript sil-charis sjfonts smiley-sans sora staypuft
  summersby tomsontalks tuffy ubuntu-title urw-base35 vollkorn woowa-bm wqy-microhei
  yanone-kaffeesatz yusei-magic
)
# These draw symbols in the place of letters, or repeat one design many times.
unwanted='D050000L|StandardSymbols|Math|Initials|DSEG(7|Weather|14.*(Mini|Light))|ocrb[^0-9]|Arrows|Icons'
unwanted+='|flatline|progenisis|LeagueMono-.*(Thin|Light|Wide|Narrow)|Symbols-'
# Of aenigma's 465 designs, many are ornaments. These can be read.
legible=(
  acknowtt aescrawl aesymatt aftermat alphbeta arthriti ataxia bandless chemrea combusti conduit2
  crackdr2 dented detonate dynamic editundo entplain fidgety forcible galapogo gesture graveyrd
  hackslsh handmeds hassle hillock hyperion inkswipe inktank jargon kaliber larkspur madscrwl
  mishmash neural nymonak persuasi quadrtic rambling redundan revert rotund roughday sarcasti
  setbackt tearful turmoil upheavtt vindicti visitor1 wobbly yielding yoshisst zephyrea
)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
apt-get download -qq wamerican "${packages[@]/#/fonts-}"
for package in "${packages[@]}"; do
  dpkg-deb --extract "fonts-$package"_*.deb "$package"
  mkdir -p "$target/fonts/$package"
  wanted=.
  [[ $package != aenigma ]] || wanted=$(printf '/%s.ttf\n' "${legible[@]}")
  find "$package" -type f -name '*.[ot]t[fc]' | grep -F "$wanted" | grep -Ev "$unwanted" |
    xargs -d '\n' cp -t "$target/fonts/$package"
done
dpkg-deb --extract wamerican_*.deb words
cp words/usr/share/dict/american-english "$target/words.txt"
