document.body.append("");
